import typer

# Every argument is passed to lm-eval, including --help.
PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


def lm_eval(context: typer.Context) -> None:
    """Run lm-eval, with the model type latent and latentwatch's tasks. --task also takes FILE.py."""
    from latentwatch.runs.lm_eval import run_lm_eval

    run_lm_eval(context.args)
