"""The arguments and options that several commands share."""

from functools import partial

from nimbert.cli.parsing import Option, argument

column = partial(Option, section="Columns (by header, or by number from 1)")
running = partial(Option, section="Running")
choosing = partial(Option, section="Choosing tokens (by default, as the model says)")

MODEL = argument("model", "A model's folder or hub name.")
INPUT = argument(
    "data", "A table, or a text per line. By default, standard input.", metavar="[FILE]", default="-"
)
OUTPUT = Option(
    "--out",
    "A .jsonl, .json, .csv, .tsv, .xlsx or .parquet file.",
    default="-",
    show_default="standard output",
)
MODEL_OUTPUT = Option("--out", "The folder to save the model in.", required=True)
OVERWRITE = Option("--overwrite", "Replace --out if it exists.", bool)
JSON = Option("--json", "Print one JSON object.", bool)

TRAINABLE = [
    "classify",
    "multilabel",
    "regress",
    "tag",
    "answer",
    "relate",
    "correct",
    "embed",
    "lm",
    "seq2seq",
]
TASK = Option("--task", "By default, the model's own.", [*TRAINABLE, "fill", "next-sentence"])
ZERO_SHOT = (
    Option("--labels", "Labels for an inference model to choose among, with commas between."),
    Option("--template", "The claim made for each of --labels, with {} in its place."),
)
MIN_PRECISION = Option(
    "--min-precision",
    "Save a score below which results are marked unsure, so that this share of the rest is right.",
    float,
)
DIMENSIONS = Option("--dimensions", "Keep only the first so many of each vector.", int)

TEXT = column("--text", "The text; repeat it to join columns.", multiple=True)
PAIR = column("--pair", "The second text of a pair, or a question's context.")
LABEL = column(
    "--label",
    "The label, score, spans, answer, right text or target; repeat it for columns of 0 and 1.",
    multiple=True,
)
SHEET = column("--sheet", "The workbook's sheet.")
TARGETS = Option("--targets", "For seq2seq, a file with a target for each line of the first.")
DEV_TARGETS = Option("--dev-targets", "The same for --dev.")

BEAMS = choosing("--beams", "How many texts to search among at once.", int)
MAX_NEW_TOKENS = choosing("--max-new-tokens", "The most tokens to write.", int)
PREFIX = choosing("--prefix", 'Put before every text, as T5 needs "summarize: ".')

long = partial(
    running, "--long", "Read long texts whole, in windows, or cut them short.", ["window", "truncate"]
)
_precision = partial(running, "--precision", kind=["auto", "fp32", "int8"], default="auto")
PRECISION = _precision("auto uses int8 where it has been checked against fp32.")
THREADS = running("--threads", "By default, every core we may use.", int)
_DEVICE = running(
    "--device", "auto uses a GPU, in bf16, if torch sees one.", ["auto", "cpu", "cuda"], default="auto"
)
HARDWARE = PRECISION, _DEVICE, THREADS
RAY = running("--ray", "Run on this Ray cluster, over a folder of files.", metavar="ADDRESS")

LR = Option("--lr", "The peak learning rate. By default it follows the model's size.", float)
SEED = Option("--seed", "The same seed gives the same result.", int, default=0)
TRAINING_RUN = (
    SEED,
    _precision("auto trains in int8 where that has been shown harmless."),
    _DEVICE,
    THREADS,
    Option("--save-every", "The seconds between checkpoints.", int, default=120),
    Option("--restart", "Discard a stopped run instead of resuming it.", bool),
    OVERWRITE,
)
