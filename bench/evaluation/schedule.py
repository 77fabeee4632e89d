"""At which stages a run trains, and on what."""

from dataclasses import dataclass


@dataclass(frozen=True)
class UpdateSchedule:
    """Train at stage 0 and at each multiple of `interval`. At the others the model is stale."""

    interval: int = 1

    def is_stale(self, index: int) -> bool:
        """Return whether stage `index` tests the model of an earlier stage."""
        return index % self.interval > 0

    def get_model_stage(self, index: int) -> int:
        """Return the last stage, up to `index`, that has an update."""
        return index - index % self.interval

    def get_new_stages(self, index: int) -> range:
        """Return the stages that an update at `index` is the first to train on."""
        return range(self.get_model_stage(index - 1) + 1 if index else 0, index + 1)


EVERY_STAGE = UpdateSchedule()
