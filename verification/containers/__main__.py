"""`python -m verification.containers`: build images and print their tags."""

import click
import docker

from verification.containers import RECIPES, SERVERS, ImageError, Images

_TARGETS = [*map(str, SERVERS), "processor"]


@click.command()
@click.option("--images", "recipe", type=click.Choice(["auto", *RECIPES]), default="auto", show_default=True)
@click.argument("targets", nargs=-1, type=click.Choice(_TARGETS))
def main(recipe: str, targets: tuple[str, ...]) -> None:
    """Build the named images, or all of them."""
    images = Images(docker.from_env(timeout=600), recipe)
    try:
        for target in targets or _TARGETS:
            click.echo(images.processor() if target == "processor" else images.server(int(target)))
    except ImageError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
