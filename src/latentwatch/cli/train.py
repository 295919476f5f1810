from pathlib import Path
from typing import Annotated

import typer


def train(
    recipe: Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped recipe.")],
    output_directory: Annotated[
        Path | None, typer.Option("--out", help="The adapter's directory. Default: runs/RECIPE.")
    ] = None,
) -> None:
    """Train an organism: a continuous-thought model with a backdoor, or a chat model that lies."""
    from latentwatch.training.recipe import load_recipe

    settings = load_recipe(recipe)
    from latentwatch.training import trainer

    output_directory = output_directory or Path("runs") / Path(recipe).stem
    trainer.train(settings, output_directory)
    print(f"Wrote {output_directory}. Use it as --model latent/{output_directory}")
