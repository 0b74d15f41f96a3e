"""Rebuilding the backbones of a finished run, for prediction."""

from vda_dist.config.schema import BackboneConfig, Config
from vda_dist.core.checksums import Damaged
from vda_dist.core.errors import UserError
from vda_dist.models.cut_backbone import CutBackbone
from vda_dist.runs.folder import RunFolder
from vda_dist.runs.model_file import FLOW, FROZEN, REMEDY, TEXT_HEAD, SavedModel, part_file
from vda_dist.runs.start import starting_backbones
from vda_dist.runs.streams import Backbones, second_backbone, weights_named


def backbones_of(folder: RunFolder, config: Config, saved: SavedModel) -> Backbones:
    """Return the backbones into which `saved` is loaded.

    A whole model brings their weights. Any other reads them again from where training took them.
    """
    return _blank_backbones(config, saved) if saved.whole else _backbones_as_in_training(folder, config, saved)


def check_loaded_backbone(folder: RunFolder, saved: SavedModel, backbone: CutBackbone) -> None:
    """Check a version 1 model, which has no checksum. If its backbone is all frozen, `inputs.json` has its hash."""
    can_tell = not saved.backbone and not backbone.upper and folder.inputs_file.is_file()
    if can_tell and backbone.fingerprint != folder.inputs().backbone:
        raise Damaged(f"{folder.model_file} is damaged: its backbone is not the one that inputs.json names. {REMEDY}")


def _blank_backbones(config: Config, saved: SavedModel) -> Backbones:
    def blank(settings: BackboneConfig) -> CutBackbone:
        return CutBackbone(settings, config.sampling, config.seed, pretrained=False)

    first = blank(config.first_backbone)
    if not saved.has(TEXT_HEAD):
        first.text = None  # The weights that it was trained from had no text head.
    flow_differs = len(config.streams) > 1 and config.flow_backbone.architecture != config.backbone.architecture
    return Backbones(first, blank(config.flow_backbone) if saved.has(FLOW) or flow_differs else None)


def _backbones_as_in_training(folder: RunFolder, config: Config, saved: SavedModel) -> Backbones:
    if (folder.location / "trial.json").is_file():
        cause = "is a trial"
    else:
        cause = f"lacks its frozen weights (copy the whole run, with its {part_file(folder.model_file, FROZEN).name})"
    need = f"{folder.location} {cause}, and needs {weights_named(config, 'and')} as they were in training."
    try:
        if config.init:
            backbones = starting_backbones(config)
        else:
            first = CutBackbone(config.first_backbone, config.sampling, config.seed)
            backbones = Backbones(first, second_backbone(config))
    except UserError as error:
        raise UserError(f"{need} {error}") from error
    if backbones.fingerprint != (saved.backbone or folder.inputs().backbone):
        raise UserError(f"{need} They have changed since.")
    return backbones
