"""The peer: the transformers Trainer, at its defaults and tuned."""

import ctypes
import time
from tempfile import TemporaryDirectory

from benchmarks.training.jobs import LIMIT, Job, Rows

_TUNED = {"optim": "adamw_torch_fused", "train_sampling_strategy": "group_by_length"}
SETTINGS = {
    "defaults": {},
    "tuned": _TUNED,
    "tuned+compile": _TUNED | {"torch_compile": True},
    "tuned+bf16": _TUNED | {"bf16": True},
    "tuned+bf16+compile": _TUNED | {"bf16": True, "torch_compile": True},
    "tuned+bf16+malloc": _TUNED | {"bf16": True},
}


def tune_allocator(setting: str) -> None:
    """glibc gives large blocks back at once, and a virtual machine is slow to hand out fresh ones."""
    if "malloc" in setting:
        most_mappings, trim_threshold = -4, -1
        ctypes.CDLL(None).mallopt(most_mappings, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)


def epoch_seconds(job: Job, rows: Rows, setting: str, epochs: int, device: str) -> list[float]:
    import torch
    import transformers
    from transformers import trainer_pt_utils

    tune_allocator(setting)
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.model)
    examples = [
        tokenizer(row["text"], text_target=row.get("target"), truncation=True, max_length=LIMIT)
        for row in rows
    ]
    if job.task == "classify":
        labels, collator = sorted({row["label"] for row in rows}), None
        examples = [
            {**one, "label": labels.index(row["label"])} for one, row in zip(examples, rows, strict=True)
        ]
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            job.model, num_labels=len(labels)
        )
    elif job.task == "lm":
        tokenizer.pad_token = tokenizer.eos_token
        model = transformers.AutoModelForCausalLM.from_pretrained(job.model)
        collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    else:
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(job.model)
        collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
    # It sorts 50 batches at a time in a file of real size, but fewer in one as small as this.
    grouped = trainer_pt_utils.get_length_grouped_indices
    trainer_pt_utils.get_length_grouped_indices = lambda *given, **named: grouped(*given, 50, **named)
    marks = []

    class Clock(transformers.TrainerCallback):
        def on_epoch_begin(self, *_, **__):
            if device == "cuda":
                torch.cuda.synchronize()
            marks.append(time.perf_counter())

        on_epoch_end = on_epoch_begin

    with TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=epochs,
            per_device_train_batch_size=job.batch_size,
            use_cpu=device == "cpu",
            save_strategy="no",
            disable_tqdm=True,
            report_to=[],
            **SETTINGS[setting],
        )
        trainer = transformers.Trainer(
            model,
            arguments,
            collator,
            train_dataset=examples,
            processing_class=tokenizer,
            callbacks=[Clock()],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return [end - begin for begin, end in zip(marks[::2], marks[1::2], strict=True)]
