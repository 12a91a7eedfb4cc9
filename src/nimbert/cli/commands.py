"""Each command passes its options, by the same names, to the function of its own name."""

from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option, Typer

import nimbert
from nimbert.cli import deploying, options, pretraining, reports, searching
from nimbert.training.launch import Launch

app = Typer(
    help=nimbert.__doc__,
    no_args_is_help=True,
    context_settings={"help_option_names": ["--help", "-h"]},
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"nimbert {nimbert.__version__}")
        raise Exit


@app.callback()
def _before_any_command(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def finetune(
    train: Annotated[
        str, Argument(help="Labelled texts: a table, a CoNLL or SQuAD file, or a folder per class.")
    ],
    out: Annotated[str, Option(help="The folder to save the model in.")],
    dev: Annotated[
        str | None, Option(help="Rows to choose the best epoch on. By default, a tenth of TRAIN.")
    ] = None,
    targets: options.Targets = None,
    dev_targets: options.DevTargets = None,
    task: options.TaskToLearn = None,
    model: Annotated[
        str | None, Option(help="The model to start from, or scratch. By default, one for the language.")
    ] = None,
    text: options.Text = None,
    pair: options.Pair = None,
    label: options.Label = None,
    group: options.Group = None,
    sheet: options.Sheet = None,
    epochs: Annotated[
        int | None, Option(help="By default 2 or 3, and more for few rows or many labels.")
    ] = None,
    batch_size: Annotated[int | None, Option(help="By default 32; 16 for few rows, 8 for questions.")] = None,
    lr: options.Lr = None,
    dropout: options.Dropout = None,
    patience: Annotated[
        int | None,
        Option(help="Stop after this many epochs with no better dev score. By default half, or 3."),
    ] = None,
    seed: int = 0,
    balance: Annotated[bool, Option("--balance", help="Weigh rare labels as much as common ones.")] = False,
    freeze: Annotated[bool, Option("--freeze", help="Train only the head.")] = False,
    min_precision: options.MinPrecision = None,
    long: options.Long = "window",
    precision: options.TrainingPrecision = "auto",
    device: options.Device = "auto",
    threads: options.Threads = None,
    save_every: options.SaveEvery = 120,
    restart: options.Restart = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a model on labelled data. Run it again to resume."""
    tuned = nimbert.finetune(**locals())
    if Launch.current().leads:
        reports.print_precision(tuned.info())


@app.command()
def compress(
    model: options.Model,
    train: Annotated[str, Argument(help="The labelled texts that it was fine-tuned on.")],
    out: Annotated[str, Option(help="The folder to save the faster model in.")],
    max_drop: Annotated[float, Option(help="How many points of the main score you can spare.")] = 1.0,
    dev: Annotated[
        str | None, Option(help="Rows to measure the drop on. By default, those that MODEL held out.")
    ] = None,
    unlabelled: Annotated[str | None, Option(help="More texts of the same kind, without labels.")] = None,
    student: Annotated[str | None, Option(help="A smaller model to teach. By default, it searches.")] = None,
    minutes: Annotated[
        float | None, Option(help="How long to search. By default, about three times the fine-tuning.")
    ] = None,
    targets: options.Targets = None,
    dev_targets: options.DevTargets = None,
    text: options.Text = None,
    pair: options.Pair = None,
    label: options.Label = None,
    sheet: options.Sheet = None,
    seed: int = 0,
    precision: options.TrainingPrecision = "auto",
    device: options.Device = "auto",
    threads: options.Threads = None,
    save_every: options.SaveEvery = 120,
    restart: options.Restart = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Find the fastest model that keeps the accuracy you need. Run it again to resume."""
    reports.print_precision(nimbert.compress(**locals()).info())


@app.command()
def evaluate(
    model: options.Model,
    data: Annotated[
        str, Argument(metavar="FILE", help="Labelled texts or, for a pretrained model, raw ones.")
    ],
    targets: options.Targets = None,
    task: options.TaskToScore = None,
    labels: options.Labels = None,
    template: options.Template = None,
    json: options.Json = False,
    text: options.Text = None,
    pair: options.Pair = None,
    label: options.Label = None,
    sheet: options.Sheet = None,
    min_precision: options.MinPrecision = None,
    beams: options.Beams = None,
    max_new_tokens: options.MaxNewTokens = None,
    prefix: options.Prefix = None,
    long: options.Long = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Score a model on labelled rows."""
    scores = nimbert.evaluate(**{name: value for name, value in locals().items() if name != "json"})
    reports.print_evaluation(scores, as_json=json)


@app.command()
def predict(
    model: options.Model,
    data: options.Input = "-",
    out: options.Output = "-",
    task: options.Task = None,
    labels: options.Labels = None,
    template: options.Template = None,
    top_k: Annotated[int | None, Option(help="How many candidates to give for an answer or a mask.")] = None,
    all_scores: Annotated[bool, Option("--all-scores", help="Also give the score of every label.")] = False,
    text: options.Text = None,
    pair: options.Pair = None,
    sheet: options.Sheet = None,
    long: options.Long = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    threads: options.Threads = None,
    ray: options.Ray = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Give each row its result, keeping its columns."""
    nimbert.predict(**locals())


def _choosing(text: str) -> Any:
    return Option(help=text, rich_help_panel=options.DECODING)


@app.command()
def generate(
    model: options.Model,
    data: options.Input = "-",
    out: options.Output = "-",
    stream: Annotated[bool, Option("--stream", help="Print only the texts, as they are written.")] = False,
    max_new_tokens: options.MaxNewTokens = None,
    min_new_tokens: Annotated[int | None, _choosing("The fewest tokens to write.")] = None,
    beams: options.Beams = None,
    length_penalty: Annotated[float | None, _choosing("Higher makes beams favour long texts.")] = None,
    temperature: Annotated[float | None, _choosing("Draw tokens at random; 0 takes the likeliest.")] = None,
    top_k: Annotated[int | None, _choosing("Draw from this many of the likeliest; 0 for all.")] = None,
    top_p: Annotated[float | None, _choosing("Draw from the likeliest that add up to this.")] = None,
    repetition_penalty: Annotated[float | None, _choosing("Above 1, used tokens are less likely.")] = None,
    no_repeat_ngram: Annotated[int | None, _choosing("No run of this many tokens comes twice.")] = None,
    stop: Annotated[list[str] | None, _choosing("End before this string; it may repeat.")] = None,
    seed: Annotated[int, _choosing("Another seed draws other texts.")] = 0,
    prefix: options.Prefix = None,
    text: options.Text = None,
    sheet: options.Sheet = None,
    long: Annotated[
        Literal["truncate"] | None, Option(help="Cut a prompt that does not fit, instead of refusing it.")
    ] = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Continue, translate or summarise each row, keeping its columns."""
    nimbert.generate(**locals())


@app.command()
def embed(
    model: options.Model,
    data: Annotated[str, Argument(metavar="FILE", help="A table, or a text per line; - for standard input.")],
    out: Annotated[str, Option(help="The .npy file to write, with a row for each row of FILE.")],
    pooling: Annotated[
        Literal["mean", "cls", "max"] | None, Option(help="By default, the model's own.")
    ] = None,
    normalize: Annotated[
        bool | None, Option(help="Give vectors unit length. By default, as the model says.")
    ] = None,
    prompt: Annotated[
        str | None, Option(help="Put before each text: query or document for the model's own, or any text.")
    ] = None,
    dimensions: options.Dimensions = None,
    text: options.Text = None,
    sheet: options.Sheet = None,
    long: options.Long = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    threads: options.Threads = None,
    ray: options.Ray = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Turn each row into a vector."""
    rows, width = nimbert.embed(**locals()).shape
    print(f"Wrote {rows:,} vectors of width {width} to {out}")


@app.command()
def score(
    candidates: Annotated[str, Argument(help="A text per line, or a table; - for standard input.")],
    references: Annotated[list[str], Argument(help="One or more files with a row for each candidate.")],
    metric: Annotated[
        list[str] | None,
        Option(help="bleu, rouge, meteor or cider; it may repeat. By default the first two."),
    ] = None,
    stem: Annotated[bool, Option("--stem", help="Stem words for ROUGE.")] = False,
    text: Annotated[str | None, Option(help="The candidates' column.")] = None,
    label: Annotated[str | None, Option(help="The references' column.")] = None,
    json: options.Json = False,
) -> None:
    """Compare generated texts with references."""
    scores = nimbert.score(candidates, *references, metric=metric, stem=stem, text=text, label=label)
    reports.print_text_scores(scores, as_json=json)


for command in (
    *(searching.index, searching.search, searching.dedupe),
    *(pretraining.pretrain, pretraining.tokenizer, pretraining.tfrecord),
    *(deploying.serve, deploying.explain, deploying.export, deploying.prepare),
):
    app.command()(command)


@app.command()
def info(
    model: Annotated[str | None, Argument(help="A model's folder or hub name.")] = None,
    json: options.Json = False,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Describe this installation, and a model with the figures of its int8 check."""
    reports.print_info(nimbert.info(model, precision=precision, threads=threads, device=device), as_json=json)
