"""`run.json` and the lines of `records.jsonl`. A field with a default may be absent from a folder of release 0.1."""

from dataclasses import dataclass, field

from pydantic import BaseModel, JsonValue

FORMAT = 1
#: The subfolder with each image's features for FID.
FEATURES = "features"


@dataclass(slots=True)
class Quality:
    ssim: float
    baseline_ssim: float
    #: None for an unchanged image.
    psnr: float | None
    l2: float
    linf: float
    lpips: float | None = None


@dataclass(slots=True)
class Cost:
    passes: float
    forward_passes: float
    work: float
    seconds: float


@dataclass(slots=True)
class Record:
    """Everything that is known about one finished image."""

    id: str
    label: int
    target: int | None
    quality: Quality
    cost: Cost
    precision: str
    #: By model, then by column: 'clean', 'baseline', 'adversarial', a filter, or `defended_clean`.
    predictions: dict[str, dict[str, int]]
    #: Whether it had no gradient in any step. Release 0.1 did not look.
    stalled: bool | None = None
    #: Whether the seed had a part in its batch. None if that is unknown.
    drew: bool | None = None
    feature_shifts: dict[str, float] | None = None
    #: SSIM and the first surrogate's prediction, by step.
    snapshots: dict[str, tuple[float, int]] | None = None
    #: What the attack found out about the image, if it tells.
    findings: dict[str, JsonValue] | None = None
    #: The digest of each saved file, by subfolder.
    files: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Unreadable:
    id: str
    #: Why the input could not be decoded.
    unreadable: str


Entry = Record | Unreadable
#: The file, its digest, the label and the target class. An unknown class is -1.
Input = tuple[str, str, int, int]


def defended_clean(defence: str) -> str:
    return f"clean+{defence}"


class AttackFacts(BaseModel):
    name: str
    variant: str | None
    class_path: str
    surrogates: list[str]
    layers: list[list[str]]
    depth: float
    steps: int
    settings: dict[str, JsonValue]
    #: The settings that are not at their defaults.
    changed: list[str]
    #: A digest of what each of some settings loads.
    weights: dict[str, str]
    #: The recipe of each class in the attack's ancestry, where it is not 1.
    recipes: dict[str, int]
    #: A digest of the user's own code in the attack and its parts.
    code: str | None


class ModelFacts(BaseModel):
    white_box: bool
    weights: str
    digest: str
    size: int | list[int] | None
    mean: list[float]
    std: list[float]
    random: bool = False
    #: These four are `Identity`'s.
    fingerprint: str | None = None
    own_code: bool = False
    opaque: bool = False
    response: list[float] = []
    #: The name that loads it from any working directory, and a digest of each local file in that name.
    source: str | None = None
    files: dict[str, str] = {}


class Manifest(BaseModel):
    """What makes a run the run it is."""

    format: int = FORMAT
    attack: AttackFacts
    #: What decides an input's pixels, besides its file.
    framing: dict[str, JsonValue]
    weights: dict[str, str]
    models: dict[str, ModelFacts]
    corruptions: list[str]
    defences: list[str]
    #: The fingerprint of each filter that is the user's own.
    filters: dict[str, str] = {}
    #: The models and own filters that an earlier command scored and the latest did not name.
    carried_over: list[str] = []
    limit: int | None = None
    notes: list[str] = []
    label: str | None
    snapshots: list[int]
    feature_shifts: bool
    perceptual: bool = False
    #: In the models' order.
    class_names: list[str] = []
    inputs: dict[str, Input]

    @property
    def targets(self) -> list[str]:
        return [name for name in self.models if name not in self.attack.surrogates]
