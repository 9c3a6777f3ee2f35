"""Where the windows of a pooling lie along one axis."""

from typing import NamedTuple


class Windows(NamedTuple):
    """Window `n` starts at `floor(n * advance / parts) - before`, and ends before `ceil((n * advance + span) / parts)
    - before`. Windows of a fixed size have `parts` 1, so that `advance` is the stride.
    """

    extent: int = 1
    number: int = 1
    advance: int = 1
    parts: int = 1
    span: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @classmethod
    def fixed(
        cls, extent: int, span: int, stride: int, dilation: int, padding: tuple[int, ...], ceil: bool
    ) -> "Windows":
        before, after = padding
        room = before + extent + after - span
        # A last window that reaches past the padding counts only if it starts before the end of the array.
        has_extra = ceil and room % stride > 0 and (room // stride + 1) * stride < before + extent
        return cls(extent, room // stride + 1 + has_extra, stride, 1, span, dilation, before, after)

    @classmethod
    def adaptive(cls, extent: int, number: int) -> "Windows":
        if extent % number:
            return cls(extent, number, extent, number, extent)
        return cls(extent, number, extent // number, 1, extent // number)

    @property
    def is_plain(self) -> bool:
        """Whether all have one size, with no gaps between their taps."""
        return self.parts == self.dilation == 1

    @property
    def is_whole(self) -> bool:
        """Whether one window holds exactly the axis."""
        return self.is_plain and self.number == 1 and self.before == 0 and self.span == self.extent

    @property
    def overhang(self) -> int:
        """How far the last of fixed windows reaches past the array."""
        return (self.number - 1) * self.advance + self.span - self.before - self.extent

    @property
    def has_empty_window(self) -> bool:
        """Of fixed windows, whether one holds only padding."""
        if not self.extent or self.before >= self.span or self.overhang >= self.span:
            return True
        # Taps further apart than the array is long can step over it. Their places repeat within this many windows.
        tried = range(min(self.number, self.extent + 1)) if self.dilation > self.extent else ()
        return any((n * self.advance - self.before) % self.dilation >= self.extent for n in tried)
