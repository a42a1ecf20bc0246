"""A recording of which only some elements of each output leave the device."""

from collections.abc import Collection

from ..expectation import Positions
from .arrays import Arrays
from .noise import Noise
from .recording import Recording
from .values import Value


class Excerpted(Recording):
    def __init__(self, whole: Recording, arrays: Arrays, positions: Positions) -> None:
        vars(self).update(vars(whole))
        self._whole, self._arrays, self._positions = whole, arrays, positions
        self.excerpted = [place for place, kept in enumerate(positions) if kept is not None]

    def replay(self, noise: Noise, masks: Collection[str]) -> list[Value]:
        values = self._whole.replay(noise, masks)
        self.looped = self._whole.looped
        for place, (value, kept) in enumerate(zip(values, self._positions, strict=True)):
            if kept is not None:
                index = self._arrays.beside(kept, value.samples[0])
                samples = value.mapped(lambda sample: sample.reshape(-1)[index])  # noqa: B023
                values[place] = Value(samples, value.storage, owed=value.owed)
        return values
