"""The data and the training loops of the third-party models. None knows of widelimit.

Each loop trains for `steps`, and gives the test loss `reports` times, at even intervals.
"""

import re
import sysconfig
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from recipe_data import first_images

STEPS, REPORTS = 100, 5
WARM_UP = 0.2  # as a share of the steps
LIBRARY = Path(sysconfig.get_path("stdlib"))

# The 96 printable characters come first in the vocabulary.
CHARACTERS = {"vocab_size": 99, "pad_token_id": 96, "bos_token_id": 97, "eos_token_id": 98}
LENGTH = 32

# BERT learns which of these modules a row of words is from. Word 0 pads, and word 1 is a rare one.
MODULES = "_pydecimal", "argparse", "doctest", "inspect", "pydoc", "tarfile", "turtle", "typing"
WORDS, WORDS_IN_A_ROW = 1024, 16


def _split(rows, test_rows):
    """Hold out the same random rows every time."""
    rows = rows[torch.from_numpy(np.random.RandomState(0).permutation(len(rows)))]
    return rows[test_rows:], rows[:test_rows]


@cache
def characters():
    """Windows of Python's own library: those to train on, and those to test on."""
    source = b"".join(path.read_bytes() for path in sorted(LIBRARY.glob("*.py")))
    codes = np.frombuffer(b" ".join(source.split()), np.uint8).clip(32, 127) - 32
    return _split(torch.from_numpy(codes).long().unfold(0, LENGTH, LENGTH), 96)


@cache
def words_by_module():
    """Examples for `Trainer`: those to train on, and those to test on."""
    texts = [re.findall(r"\w+", (LIBRARY / f"{name}.py").read_text("utf-8")) for name in MODULES]
    common = Counter(word for text in texts for word in text).most_common(WORDS - 2)
    codes = {word: code for code, (word, _) in enumerate(common, 2)}
    labelled = []
    for label, text in enumerate(texts):
        rows = torch.tensor([codes.get(word, 1) for word in text])
        labelled.append(F.pad(rows.unfold(0, WORDS_IN_A_ROW, WORDS_IN_A_ROW), (0, 1), value=label))
    return [
        [{"input_ids": row[:-1], "labels": row[-1]} for row in part]
        for part in _split(torch.cat(labelled), 384)
    ]


@cache
def clothes(side):
    """Fashion-MNIST at this size: images and labels to train on, and those to test on."""

    def resized(rows):
        images = torch.tensor(rows, dtype=torch.float32).view(-1, 1, 28, 28)
        return F.interpolate(images, side, mode="bilinear", antialias=True)

    X, y, Z, labels = first_images("fashion", 20_000)
    return resized(X), torch.tensor(y), resized(Z[:400]), torch.tensor(labels[:400])


def fit(model, optimizer, batch_loss, test_loss, steps, reports):
    """A warm-up and a cosine decay, with clipped gradients."""
    from transformers import get_cosine_schedule_with_warmup

    schedule = get_cosine_schedule_with_warmup(optimizer, round(WARM_UP * steps), steps)
    for _ in range(reports):
        model.train()
        for _ in range(steps // reports):
            optimizer.zero_grad()
            batch_loss().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            score = test_loss().item()
        yield {"test_loss": score}


def train_decoder(model, steps=STEPS, reports=REPORTS, lr=3e-4):
    """Predict the next character, with AdamW as language models usually have it."""
    rows, test = characters()
    groups = [
        {"params": [each for each in model.parameters() if each.ndim > 1]},
        {"params": [each for each in model.parameters() if each.ndim < 2], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr, betas=(0.9, 0.95), weight_decay=0.1, fused=True)

    def loss(tokens):
        return model(input_ids=tokens, labels=tokens, use_cache=False).loss

    def batch_loss():
        return loss(rows[torch.randint(len(rows), (8,))])

    return fit(model, optimizer, batch_loss, lambda: loss(test), steps, reports)


def _continue_text(model, optimizer, steps, reports):
    """The encoder reads the first half of a window, and the decoder writes the second."""
    rows, test = characters()

    def loss(tokens):
        first, second = tokens.chunk(2, dim=1)
        return model(input_ids=first, labels=second.contiguous(), use_cache=False).loss

    def batch_loss():
        return loss(rows[torch.randint(len(rows), (8,))])

    return fit(model, optimizer, batch_loss, lambda: loss(test), steps, reports)


def train_encoder_decoder(model, steps=STEPS, reports=REPORTS, lr=2e-4):
    optimizer = torch.optim.AdamW(model.parameters(), lr, fused=True)
    return _continue_text(model, optimizer, steps, reports)


def train_with_adafactor(model, steps=STEPS, reports=REPORTS, lr=1e-3):
    """Adafactor, with the settings that Hugging Face recommends for T5."""
    from transformers import Adafactor

    optimizer = Adafactor(model.parameters(), lr=lr, scale_parameter=False, relative_step=False)
    return _continue_text(model, optimizer, steps, reports)


def train_under_trainer(model, steps=STEPS, reports=REPORTS, lr=1e-4):
    from transformers import PrinterCallback, Trainer, TrainingArguments

    rows, test = words_by_module()
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            max_steps=steps,
            learning_rate=lr,
            weight_decay=0.01,
            warmup_steps=round(WARM_UP * steps),
            per_device_train_batch_size=24,
            per_device_eval_batch_size=128,
            eval_strategy="steps",
            eval_steps=steps // reports,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            use_cpu=True,
        )
        trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=test)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    history = trainer.state.log_history
    return [{"test_loss": entry["eval_loss"]} for entry in history if "eval_loss" in entry]


def _classify(model, logits_of, optimizer, batch_size, steps, reports):
    X, y, Z, labels = clothes(32)

    def batch_loss():
        batch = torch.randint(len(X), (batch_size,))
        return F.cross_entropy(logits_of(X[batch]), y[batch], label_smoothing=0.1)

    def test_loss():
        return F.cross_entropy(torch.cat([logits_of(part) for part in Z.split(100)]), labels)

    return fit(model, optimizer, batch_loss, test_loss, steps, reports)


def train_timm(model, steps=STEPS, reports=REPORTS, lr=1e-4):
    from timm.optim import create_optimizer_v2

    optimizer = create_optimizer_v2(model, "adamw", lr=lr, weight_decay=0.05, fused=True)
    return _classify(model, model, optimizer, 32, steps, reports)


def train_with_sgd(model, steps=STEPS, reports=REPORTS, lr=0.03):
    optimizer = torch.optim.SGD(model.parameters(), lr, momentum=0.9, weight_decay=1e-4)
    return _classify(model, lambda images: model(images).logits, optimizer, 64, steps, reports)


def train_denoiser(model, steps=STEPS, reports=REPORTS, lr=1e-4):
    """Predict the noise, as DDPM does. The test has fixed noise, and evenly spread times."""
    from diffusers import DDPMScheduler

    X, _, Z, _ = clothes(8)
    diffusion, test = DDPMScheduler(), Z[:100]
    last = diffusion.config.num_train_timesteps
    test_noise = torch.tensor(np.random.RandomState(0).standard_normal(test.shape)).float()
    test_times = torch.arange(len(test)) * last // len(test)
    optimizer = torch.optim.AdamW(
        model.parameters(), lr, betas=(0.95, 0.999), weight_decay=1e-6, fused=True
    )

    def loss(images, noise, times):
        return F.mse_loss(model(diffusion.add_noise(images, noise, times), times).sample, noise)

    def batch_loss():
        images = X[torch.randint(len(X), (8,))]
        return loss(images, torch.randn_like(images), torch.randint(last, (len(images),)))

    return fit(
        model, optimizer, batch_loss, lambda: loss(test, test_noise, test_times), steps, reports
    )
