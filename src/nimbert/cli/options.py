"""The arguments and options that several commands share."""

from typing import Annotated, Literal

from typer import Argument, Option

_COLUMNS, _RUNNING = "Columns (by header, or by number from 1)", "Running"
DECODING = "Choosing tokens (by default, as the model says)"

Model = Annotated[str, Argument(help="A model's folder or hub name.")]
_Trainable = Literal[
    "classify", "multilabel", "regress", "tag", "answer", "relate", "correct", "embed", "lm", "seq2seq"
]
TaskToLearn = Annotated[_Trainable | None, Option(help="By default, what the data shows.")]
TaskToScore = Annotated[_Trainable | None, Option(help="By default, the model's own.")]
Task = Annotated[
    Literal[_Trainable, "fill", "next-sentence"] | None, Option(help="By default, the model's own.")
]
Labels = Annotated[
    str | None, Option(help="Labels for an inference model to choose among, with commas between.")
]
Template = Annotated[str | None, Option(help="The claim made for each of --labels, with {} in its place.")]
Text = Annotated[
    list[str] | None, Option(help="The text; repeat it to join columns.", rich_help_panel=_COLUMNS)
]
Pair = Annotated[
    str | None, Option(help="The second text of a pair, or a question's context.", rich_help_panel=_COLUMNS)
]
Label = Annotated[
    list[str] | None,
    Option(
        help="The label, score, spans, answer, right text or target; repeat it for columns of 0 and 1.",
        rich_help_panel=_COLUMNS,
    ),
]
Group = Annotated[
    str | None,
    Option(help="Rows that share this stay on one side of the dev split.", rich_help_panel=_COLUMNS),
]
Sheet = Annotated[str | None, Option(help="The workbook's sheet.", rich_help_panel=_COLUMNS)]
Long = Annotated[
    Literal["window", "truncate"] | None,
    Option(help="Read long texts whole, in windows, or cut them short.", rich_help_panel=_RUNNING),
]
Precision = Annotated[
    Literal["auto", "fp32", "int8"],
    Option(help="auto uses int8 where it has been checked against fp32.", rich_help_panel=_RUNNING),
]
TrainingPrecision = Annotated[
    Literal["auto", "fp32", "int8"],
    Option(help="auto trains in int8 where that has been shown harmless.", rich_help_panel=_RUNNING),
]
Device = Annotated[
    Literal["auto", "cpu", "cuda"],
    Option(help="auto uses a GPU, in bf16, if torch sees one.", rich_help_panel=_RUNNING),
]
MinPrecision = Annotated[
    float | None,
    Option(
        help="Save a score below which results are marked unsure, so that this share of the rest is right."
    ),
]
Targets = Annotated[str | None, Option(help="For seq2seq, a file with a target for each line of the first.")]
DevTargets = Annotated[str | None, Option(help="The same for --dev.")]
Beams = Annotated[
    int | None, Option(help="How many texts to search among at once.", rich_help_panel=DECODING)
]
MaxNewTokens = Annotated[int | None, Option(help="The most tokens to write.", rich_help_panel=DECODING)]
Prefix = Annotated[
    str | None, Option(help='Put before every text, as T5 needs "summarize: ".', rich_help_panel=DECODING)
]
Input = Annotated[
    str, Argument(metavar="[FILE]", help="A table, or a text per line.", show_default="standard input")
]
Output = Annotated[
    str, Option(help="A .jsonl, .json, .csv, .tsv, .xlsx or .parquet file.", show_default="standard output")
]
Threads = Annotated[int | None, Option(help="By default, every core we may use.", rich_help_panel=_RUNNING)]
Ray = Annotated[
    str | None,
    Option(
        metavar="ADDRESS", help="Run on this Ray cluster, over a folder of files.", rich_help_panel=_RUNNING
    ),
]
Dimensions = Annotated[int | None, Option(help="Keep only the first so many of each vector.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace --out if it exists.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
SaveEvery = Annotated[int, Option(help="The seconds between checkpoints.")]
Restart = Annotated[bool, Option("--restart", help="Discard a stopped run instead of resuming it.")]
Lr = Annotated[float | None, Option(help="The peak learning rate. By default it follows the model's size.")]
Dropout = Annotated[float | None, Option(help="By default, the model's own.")]
