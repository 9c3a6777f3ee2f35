"""`pyhipdnn doctor`."""

import typer

from pyhipdnn._cli.common import CHECK_FAILED, exit_statuses, show


def command() -> None:
    """Run a convolution through each part of the installation. Say how to fix what fails."""
    from pyhipdnn._cli.examination import examine
    from pyhipdnn._devices.installation import Installation

    failed = False
    with exit_statuses():
        for has_hardware, findings in examine(Installation.read()):
            # Each is printed as it comes, so that a library that ends the process shows by its place.
            for part, state, detail, remedy, is_needed in findings:
                harmless = "" if is_needed or state == "ok" else " (another compiler does its work)"
                show(f"{part:<15}{state:<12}{' '.join(detail.split())}{harmless}")
                if remedy:
                    show(f"{'':<15}{'to fix':<12}{remedy}")
                failed |= has_hardware and is_needed and state != "ok"
    if failed:
        raise typer.Exit(CHECK_FAILED)
