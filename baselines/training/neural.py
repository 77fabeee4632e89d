"""An incremental strategy on any backbone: cross-entropy, plus a loss term and hooks."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ...datasets.cases import Prefixes
from ...datasets.staged import Stage
from ..backbones.backbone import Backbone
from ..backbones.dropout import NO_DROPOUT, Dropout
from ..backbones.registry import create_backbone, get_backbone_type
from ..hardware import is_accelerator
from ..losses.cross_entropy import compute_cross_entropy
from ..method import Method, Settings
from .batching import Batch
from .settings import NeuralSettings
from .trained_method import TrainedMethod
from .trainer import Objective

# Overriding one of these may change what stage 0 learns.
_BASE_TRAINING_METHODS = (
    "__init__",
    "build_backbone",
    "compute_cross_entropy",
    "compute_loss",
    "create_model",
    "create_objective",
    "encode",
    "get_dropout_rate",
    "prepare_stage",
    "rank_cases",
    "score",
    "update",
    "validate",
)


class NeuralMethod[SettingsT: NeuralSettings](TrainedMethod[SettingsT]):
    """`begin_update`, `extra_loss`, `adjust_gradient` and `end_epoch` run from stage 1 on.

    Attributes:
        model: The backbone that the `backbone` setting names.
    """

    settings_type: ClassVar[type[Settings]] = NeuralSettings
    # Whether stage 0 is plain cross-entropy training, and so is trained once for all such methods.
    shares_base: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if any(getattr(cls, n) is not getattr(NeuralMethod, n) for n in _BASE_TRAINING_METHODS):
            cls.shares_base = vars(cls).get("shares_base", False)

    def begin_update(self, stage: Stage) -> None:
        """The model holds the previous stage's weights, and embeddings for the new items."""

    def extra_loss(self, batch: Batch, states: Tensor) -> Tensor | float:
        """A term added to the cross-entropy. `states` has shape (len(batch), width)."""
        return 0.0

    def adjust_gradient(self) -> None:
        """Change `self.model.gradient` before the optimiser uses it."""

    def end_epoch(self) -> None:
        """Runs after an epoch's last step."""

    def register_module[ModuleT: nn.Module](self, name: str, module: ModuleT) -> ModuleT:
        """Train `module` with the model, save it in `state`, and return it on the model's device.

        A module registered under the same `name` at a later stage, or after resuming, takes over
        this one's weights, buffers and optimiser state.
        """
        self.trainer.auxiliary.register_module(name, module)
        return module

    def encode(
        self, model: Backbone[Any], prefixes: Prefixes | Batch, dropout: Dropout = NO_DROPOUT
    ) -> Tensor:
        """The last states under `model`, shape (len(prefixes), width), at training precision.

        Passing a batch in place of its `prefixes` reuses its collated tensors.
        """
        inputs = (
            prefixes.inputs if isinstance(prefixes, Batch) else model.collate_prefixes(prefixes)
        )
        # On an accelerator, casts would cost more kernels than narrow activations save time.
        dtype = None if is_accelerator(self.context.device) else self.trainer.product_dtype
        states: Tensor = model(inputs, dropout, dtype)
        return states

    def compute_cross_entropy(
        self, model: Backbone[Any], states: Tensor, batch: Batch, dropout: Dropout = NO_DROPOUT
    ) -> Tensor:
        """The mean cross-entropy of the targets of `batch`, given its `states` under `model`."""
        table, dtype = model.compute_output_table(dropout), self.trainer.product_dtype
        return compute_cross_entropy(states, table, batch.labels, batch.weights, dtype)

    def compute_loss(self, batch: Batch) -> Tensor:
        """The loss of one training step."""
        states = self.encode(self.model, batch, self.dropout)
        loss = self.compute_cross_entropy(self.model, states, batch, self.dropout)
        return loss + self.extra_loss(batch, states) if self._uses_hooks else loss

    def _compute_inspected_loss(self, batch: Batch) -> Tensor:
        self.trainer.parameter_check.inspect_loss(loss := self.compute_loss(batch))
        return loss

    def create_objective(self, stage: Stage) -> Objective:
        self._uses_hooks = stage.index > 0
        is_built_in = type(self).__module__.startswith("isrbench.")
        compute_loss = self.compute_loss if is_built_in else self._compute_inspected_loss
        if not self._uses_hooks:
            return Objective(compute_loss)
        self.begin_update(stage)
        if self.trainer.auxiliary.modules:  # a resumed run draws their initial weights again
            torch.manual_seed(self.context.derive_seed(stage.index, "modules"))
        return Objective(compute_loss, self.adjust_gradient, self.end_epoch)

    def build_backbone(self) -> Backbone[Any]:
        settings, max_length = self.settings, self.context.max_length
        return create_backbone(settings.backbone, settings.width, max_length, settings.blocks)

    def get_dropout_rate(self, stage: Stage) -> float:
        return self.settings.dropout if stage.index else self.settings.base_dropout

    @classmethod
    def get_revision(cls, settings: SettingsT) -> int:
        return super().get_revision(settings) + get_backbone_type(settings.backbone).revision

    @classmethod
    def requires_times(cls, settings: SettingsT) -> bool:
        return cls.needs_times or get_backbone_type(settings.backbone).needs_times

    @classmethod
    def shared_base(cls, settings: SettingsT) -> tuple[type[Method[Any]], Settings] | None:
        if not cls.shares_base:
            return None
        shared = settings.model_dump(include=set(NeuralSettings.model_fields) - {"dropout"})
        return SharedBaseMethod, NeuralSettings(**shared)


class SharedBaseMethod(NeuralMethod[NeuralSettings]):
    """Stage 0, trained once for all the methods that would train it identically."""

    name = "base"
    label = "Base model"
    capturable = True
