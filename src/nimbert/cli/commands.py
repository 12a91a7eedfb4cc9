"""Every command. Each passes its options, by the same names, to the function of its own name."""

import click

import nimbert
from nimbert.cli import deploying, predicting, pretraining, searching, training
from nimbert.cli.parsing import InOrder


@click.group(
    cls=InOrder,
    commands=[
        *(training.finetune, training.compress),
        *(predicting.evaluate, predicting.predict, predicting.generate, predicting.embed, predicting.score),
        *(searching.index, searching.search, searching.dedupe),
        *(pretraining.pretrain, pretraining.tokenizer, pretraining.tfrecord),
        *(deploying.serve, deploying.explain, deploying.export, deploying.prepare, deploying.info),
    ],
    help=nimbert.__doc__,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 120},
)
@click.version_option(nimbert.__version__, message="nimbert %(version)s")
def app() -> None:
    pass
