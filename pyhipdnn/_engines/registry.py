"""Every engine, in the order in which a call asks them."""

import functools

from pyhipdnn._engines.base import Engine


@functools.cache
def engines() -> dict[str, Engine]:
    from pyhipdnn._engines.blas import BLAS
    from pyhipdnn._engines.handwritten import Handwritten
    from pyhipdnn._engines.vendor import CuDNN, MIOpen

    return {engine.name: engine for engine in (Handwritten(), MIOpen(), CuDNN(), BLAS())}
