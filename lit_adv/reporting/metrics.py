"""What a table's cells can hold."""

from typing import Literal, NamedTuple, get_args

Distortion = Literal["ssim", "psnr", "l2", "lpips", "fid"]
Metric = Literal[
    "success_rate",
    "targeted_success_rate",
    "accuracy",
    "error_rate",
    "added_error",
    "delta_accuracy",
    "delta_accuracy_against_clean",
    "sdm",
    "destruction_rate",
    Distortion,
]
#: They describe the images, and so have one value a run.
DISTORTIONS: tuple[Distortion, ...] = get_args(Distortion)
#: Shares of images, which have Wilson's interval.
PROPORTIONS = ("success_rate", "targeted_success_rate", "accuracy", "error_rate", "destruction_rate")
#: They are no mean over images, so no image has a value of its own to pair.
UNPAIRED = ("sdm", "fid")


class Style(NamedTuple):
    name: str
    meaning: str = ""
    #: 1 if a higher value is better for the attack, -1 if a lower one is.
    better: int = 1
    scale: int = 100
    digits: int = 1

    @property
    def title(self) -> str:
        return f"{self.name}: {self.meaning}" if self.meaning else self.name

    def text(self, value: float | None, sign: str = "") -> str:
        return "–" if value is None else f"{self.scale * value:{sign}z.{self.digits}f}"


STYLES: dict[Metric, Style] = {
    "success_rate": Style("Success rate (%)", "images right when clean and wrong when attacked"),
    "targeted_success_rate": Style("Targeted success rate (%)", "images right when clean and on target when attacked"),
    "accuracy": Style("Accuracy under attack (%)", better=-1),
    "error_rate": Style("Error rate under attack (%)"),
    "added_error": Style("Added error (points)", "the error rate under attack minus the clean error rate"),
    "delta_accuracy": Style("ΔAcc (%)", "the relative loss of accuracy from the attack's starting images"),
    "delta_accuracy_against_clean": Style("ΔAcc (%)", "the relative loss of accuracy from the clean images"),
    "sdm": Style("SDM", "from the attack's starting images / from the clean images", scale=1),
    "destruction_rate": Style("Destruction rate (%)", "successful images that a corruption makes right again", -1),
    "ssim": Style("SSIM", "the structural similarity to the clean image", 1, 1, 3),
    "psnr": Style("PSNR", "in dB against the clean image, over the images that changed", 1, 1, 1),
    "l2": Style("L2", "the distance from the clean image", -1, 1, 2),
    "lpips": Style("LPIPS", "the perceptual distance from the clean image", -1, 1, 3),
    "fid": Style("FID", "the distance between the clean and the adversarial images, as sets", -1, 1, 1),
}
