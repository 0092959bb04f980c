"""Options that several commands share."""

from typing import Annotated

from typer import Option

Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing outputs. Inputs are never replaced.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a key of the config.")]
Weights = Annotated[str | None, Option(help="Other weights for the denoiser: ours, KAIR's or IPOL's.")]
Device = Annotated[str | None, Option(help="cpu or cuda. By default, cuda where there is one.")]
Precision = Annotated[str, Option(help="auto, float32 or bfloat16.")]
