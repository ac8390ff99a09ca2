"""How much longer a whole fit takes, drain included, than with no logger. See docs/figures.md.

Name some of the functions in ROWS as arguments to run only those.
"""

import contextlib
import functools
import itertools
import statistics
import time

from harness import FOLDERS, is_chosen, isolated, middle, print_table, start

import lrlog
from lrlog.schedules import Cosine

UPDATES = 300
SCHEDULE = Cosine(1e-3, UPDATES, 1e-4).with_warmup(10, 1e-4)
LOADING = 0.004  # seconds a batch
MEASURING = 120  # seconds a row


def slowdowns(bare, ours, theirs):
    """The bare time an update, our ratio with its interval, and the peer's ratio.

    The machine drifts by more than what is sought, so a fit is held against those on both sides.
    """
    bare(), ours()  # to warm up
    bares, ratios, end = [bare()], [], time.monotonic() + MEASURING

    def ratio(fit):
        seconds = fit()
        bares.append(bare())
        return seconds / statistics.mean(bares[-2:])

    while time.monotonic() < end or len(ratios) < 9:
        ratios.append(ratio(ours))
    peer = statistics.median(ratio(theirs) for _ in range(3))
    return statistics.median(bares) / UPDATES, middle(ratios), peer


def timed(function):
    @functools.wraps(function)
    def seconds(*arguments):
        began = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - began

    return seconds


def batch_for(step_time, seconds):
    """The number of rows for which `step_time(rows)` is about `seconds`."""
    rows = 128
    for _ in range(4):
        step_time(rows)
        rows = max(round(rows * seconds / step_time(rows)), 1)
    return rows


def loaded(batch, is_slow):
    for _ in range(UPDATES):
        if is_slow:
            time.sleep(LOADING)
        yield batch


def keras_fit(is_deep):
    """A 4 ms loader and a step as long, logged; or 100 small layers, driven."""
    import keras
    import numpy as np

    from lrlog.integrations.keras import LearningRateLoggingCallback

    width, depth = (8, 100) if is_deep else (256, 4)
    model = keras.Sequential(
        [keras.Input((width,)), *(keras.layers.Dense(width) for _ in range(depth))]
    )
    model.compile(keras.optimizers.Adam(1e-3), "mse")

    @timed
    def fit(rows, make_callbacks=list, is_slow=not is_deep):
        batches = loaded((np.zeros((rows, width), "float32"),) * 2, is_slow)
        model.optimizer.iterations.assign(0)
        model.fit(
            batches, steps_per_epoch=UPDATES, callbacks=make_callbacks(), verbose=0, shuffle=False
        )

    def ours():
        sink = lrlog.TensorBoardSink(next(FOLDERS), update_freq="batch")
        return [LearningRateLoggingCallback(sink, schedule=SCHEDULE if is_deep else None)]

    def theirs():
        return [keras.callbacks.TensorBoard(next(FOLDERS), update_freq="batch", write_graph=False)]

    rows = 8 if is_deep else batch_for(lambda rows: fit(rows, list, False) / UPDATES, LOADING)
    return slowdowns(*(functools.partial(fit, rows, it) for it in (list, ours, theirs)))


def optax_loop(is_deep):
    """The same two loops. The peer reads the injected rate, and gives it to `add_scalar`."""
    import jax
    import numpy as np
    import optax
    from tensorboardX import SummaryWriter

    from lrlog.integrations.optax import StateRecorder

    width, depth = (8, 100) if is_deep else (256, 4)
    optimizer = optax.inject_hyperparams(optax.adam)(SCHEDULE)

    def loss(layers, x):
        return functools.reduce(lambda x, layer: x @ layer[0] + layer[1], layers, x).var()

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(layers, state, batch):
        change, state = optimizer.update(jax.grad(loss)(layers, batch), state)
        return optax.apply_updates(layers, change), state

    fresh = jax.jit(
        lambda: (it := [(jax.numpy.eye(width), jax.numpy.zeros(width))] * depth, optimizer.init(it))
    )

    @timed
    def loop(rows, logging=contextlib.nullcontext, is_slow=not is_deep):
        layers, state = fresh()
        with logging() as observe:
            for batch in loaded(np.ones((rows, width), "float32"), is_slow):
                layers, state = step(layers, state, batch)
                if observe:
                    observe(state)
        jax.block_until_ready(layers)

    @contextlib.contextmanager
    def ours():
        with StateRecorder(lrlog.TensorBoardSink(next(FOLDERS))) as log:
            yield log.observe

    @contextlib.contextmanager
    def theirs():
        with SummaryWriter(next(FOLDERS)) as writer:
            yield lambda it: writer.add_scalar(
                "lr", float(it.hyperparams["learning_rate"]), int(it.count)
            )

    bare = contextlib.nullcontext
    rows = 8 if is_deep else batch_for(lambda rows: loop(rows, bare, False) / UPDATES, LOADING)
    return slowdowns(*(functools.partial(loop, rows, it) for it in (bare, ours, theirs)))


def three_trackers(on_change, has_server):
    """Updates of 10 ms in PyTorch. The peer calls each tracker's own function at each update."""
    import mlflow
    import torch
    import wandb
    from torch.utils.tensorboard import SummaryWriter

    from support.servers import mlflow_server

    torch.set_num_threads(1)  # of two cores; W&B's own process needs some of the other
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(512, 512), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    @timed
    def train(rows, logging=contextlib.nullcontext):
        data = torch.randn(rows, 512)
        with logging() as after_update:
            for step in range(UPDATES):
                optimizer.param_groups[0]["lr"] = SCHEDULE(step) * 1e-6
                optimizer.zero_grad()
                model(data).sum().backward()
                optimizer.step()
                if after_update:
                    after_update(step)

    @contextlib.contextmanager
    def ours():
        sinks = [
            lrlog.TensorBoardSink(next(FOLDERS)),
            lrlog.MLflowSink(),
            lrlog.WandbSink(own_rows=True),
        ]
        with lrlog.attach(optimizer, sinks, on_change=on_change, step=next(starts)):
            yield

    @contextlib.contextmanager
    def theirs():
        def log(step):
            writer.add_scalar("lr", rate := optimizer.param_groups[0]["lr"], step)
            mlflow.log_metric("lr", rate, step)
            wandb.log({"lr": rate})

        with SummaryWriter(next(FOLDERS)) as writer:
            yield log

    starts = itertools.count(0, UPDATES)
    with mlflow_server("mlflow.db") if has_server else contextlib.nullcontext() as server:
        mlflow.set_tracking_uri(server.url if server else "sqlite:///mlflow.db")
        with mlflow.start_run(), wandb.init(project="benchmark"):
            rows = batch_for(lambda rows: train(rows) / UPDATES, 0.010)
            ways = contextlib.nullcontext, ours, theirs
            return slowdowns(*(functools.partial(train, rows, it) for it in ways))


def shared_rows(milliseconds):
    """The share of a user's W&B rows that carry the rate of their own update."""
    import wandb

    from support.trackers import wandb_rows

    with wandb.init(project="benchmark") as run, lrlog.Recorder() as log:
        for step in range(UPDATES):
            time.sleep(milliseconds / 1000)
            log.record(step, SCHEDULE(step))
            run.log({"loss": step})
    rows = [row for row in wandb_rows(run) if "loss" in row]
    return statistics.mean(row.get("learning_rate") == SCHEDULE(row["loss"]) for row in rows)


def plan_delay(kind):
    """Seconds from `attach` to the end of the first update, with a plan of 1,000,000."""
    import torch

    optimizer, total = torch.optim.SGD([torch.zeros(1)], 0.1), 1_000_000
    options = {
        "lrlog's schedule": lambda: {"schedule": Cosine(0.1).with_warmup("3%"), "plan": True},
        "`LambdaLR`": lambda: {
            "plan": torch.optim.lr_scheduler.LambdaLR(optimizer, lambda s: 1 - s / total)
        },
        "`CosineAnnealingLR`": lambda: {
            "plan": torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, total)
        },
    }[kind]()
    sink, began = lrlog.TensorBoardSink("tb"), time.perf_counter()
    with lrlog.attach(optimizer, sink, total_steps=total, **options):
        optimizer.step()
        return time.perf_counter() - began


BOARD = "Keras's `TensorBoard`"
ROWS = [
    *(
        (f"Keras on {backend}, {work}", BOARD, keras_fit, [is_deep], backend)
        for backend in ("jax", "tensorflow", "torch")
        for is_deep, work in enumerate(("a 4 ms loader, logging", "100 small layers, driving"))
    ),
    ("optax, a 4 ms loader", "a read and `add_scalar`", optax_loop, [False], "jax"),
    ("optax, 100 small layers", "a read and `add_scalar`", optax_loop, [True], "jax"),
    *(
        (
            f"PyTorch, three trackers, {what}, MLflow {where}",
            "their own calls",
            three_trackers,
            [on_change, bool(has_server)],
            "jax",
        )
        for on_change, what in ((True, "every update"), ("shape", '`"shape"`'))
        for has_server, where in enumerate(("on SQLite", "as a server"))
    ),
]


def measured():
    for what, peer, function, arguments, backend in ROWS:
        if is_chosen(function):
            seconds, ours, theirs = isolated(function, *arguments, KERAS_BACKEND=backend)
            ours = "{:.3f}× ({:.2f} to {:.2f})".format(*ours)
            yield what, f"{seconds * 1e3:.1f} ms", ours, peer, f"{theirs:.2f}×"


def main():
    print_table(("Fit", "A bare update", "With lrlog", "Beside", "With that"), measured())
    for pause in (20, 100) * is_chosen(shared_rows):
        print(f"At {pause} ms an update, {isolated(shared_rows, pause):.0%} of W&B rows are right")
    for kind in ("lrlog's schedule", "`LambdaLR`", "`CosineAnnealingLR`") * is_chosen(plan_delay):
        print(f"A plan from {kind} delays the first update by {isolated(plan_delay, kind):.2f} s")


if __name__ == "__main__":
    start(globals())
