"""What a record stores about a method. Reading records must not import PyTorch."""

from typing import Literal

from pydantic import BaseModel

# Each names how cases are drawn and ranked. Results under different names are never compared.
INCREMENTAL = "incremental/full-catalogue/1"
LEAVE_LAST_TWO = "leave-last-two/1"


class TrainingLog(BaseModel):
    """The course of an update. The defaults describe one without gradient steps."""

    epochs: int = 0
    best_epoch: int = 0
    steps: int = 0
    train_seconds: float = 0.0
    validation_seconds: float = 0.0
    loss_curve: list[float] = []
    validation_curve: list[float] = []
    precision: str | None = None
    # On a GPU: whether the steps were replays of a CUDA graph and, if not, the cause.
    execution: Literal["captured", "eager"] | None = None
    eager_reason: str | None = None
