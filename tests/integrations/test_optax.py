"""The weights are a ledger: batch `i` gives entry `i` a gradient of 1, as in the situations."""

import functools

import jax
import jax.numpy as jnp
import optax
import pytest

import lrlog
from lrlog.integrations.optax import StateRecorder
from lrlog.schedules import Cosine, Linear
from support import close_to, codes, pairs, python, steps, values

BATCHES = 24
RATE = optax.linear_schedule(0.5, 0.1, 30)
inject = optax.inject_hyperparams


def injected(rate=RATE):
    return inject(optax.sgd)(learning_rate=rate)


def train(optimizer, log, skipped=(), per_call=1, span=range(BATCHES), start=None):
    sizes = jnp.ones(BATCHES).at[jnp.array(skipped, int)].set(jnp.inf)

    def step(carry, batch):
        weights, state = carry
        gradient = jnp.where(jnp.arange(BATCHES) == batch, sizes, 0.0)
        change, state = optimizer.update(gradient, state, weights)
        return (optax.apply_updates(weights, change), state), None

    call = jax.jit(functools.partial(jax.lax.scan, step), donate_argnums=0)
    carry = start or (
        jnp.zeros(BATCHES),
        jax.tree_util.tree_map(jnp.copy, optimizer.init(jnp.zeros(BATCHES))),
    )
    for first in span[::per_call]:
        carry, _ = call(carry, jnp.arange(first, first + per_call))
        if log:
            log.observe({"weights": carry[0], "anywhere": [carry[1]]})
    return carry


def rates_of(weights, accumulation=1):
    return close_to([-rate for rate in weights.reshape(-1, accumulation).sum(1).tolist() if rate])


@pytest.mark.parametrize("per_call", [1, 4], ids=["one a call", "scan"])
@pytest.mark.parametrize(
    ("make", "rate"),
    [
        (injected, RATE),
        (lambda: optax.sgd(RATE), RATE),
        (lambda: optax.sgd(Linear(1, 30)), Linear(1, 30)),
    ],
    ids=["injected", "optax's schedule", "lrlog's schedule"],
)
@pytest.mark.parametrize(
    ("wrap", "accumulation", "skipped"),
    [
        (lambda it: it, 1, ()),
        (lambda it: optax.chain(optax.clip(9.0), it), 1, ()),
        (lambda it: optax.MultiSteps(it, 3), 3, ()),
        (lambda it: optax.apply_if_finite(it, 9), 1, (0, 5, 6, 13)),
    ],
    ids=["plain", "chain", "accumulation", "skips"],
)
def test_optax_logs_what_moved_the_weights(
    wrap, accumulation, skipped, make, rate, per_call, warned
):
    sink, optimizer = lrlog.MemorySink(), wrap(make())
    with StateRecorder(sink, rate=None if make is injected and per_call == 1 else rate) as log:
        weights, _ = train(optimizer, log, skipped, per_call)
    assert values(sink.points) == rates_of(weights, accumulation)
    assert steps(sink.points) == list(range(BATCHES // accumulation - len(skipped)))
    assert weights.tolist() == train(optimizer, None, skipped, per_call)[0].tolist()
    assert warned() == []


@pytest.mark.parametrize("per_call", [1, 4])
def test_a_call_that_is_skipped_within_the_injection_is_no_update(per_call, warned):
    optimizer = inject(lambda learning_rate: optax.apply_if_finite(optax.sgd(learning_rate), 9))
    with StateRecorder(sink := lrlog.MemorySink(), rate=RATE) as log:
        weights, _ = train(optimizer(RATE), log, (5, 6, 15), per_call)
    applied = [-rate for rate in weights.tolist() if rate]
    assert values(sink.points) == close_to([applied[step] for step in steps(sink.points)])
    if per_call == 1:
        assert (steps(sink.points), warned()) == (list(range(21)), [])
    else:
        assert steps(sink.points) == [0, 1, 2, 3, 5, 9, 16, 20]
        assert "skipped calls have advanced the schedule" in warned()[0]


@pytest.mark.parametrize("per_call", [1, 4])
def test_a_resume_goes_on_from_the_states_count(per_call):
    sink, optimizer = lrlog.MemorySink(), optax.sgd(RATE)
    start = train(optimizer, None, span=range(12))
    with StateRecorder(sink, rate=RATE) as log:
        weights, _ = train(optimizer, log, per_call=per_call, span=range(12, 24), start=start)
    assert (steps(sink.points), values(sink.points)) == (
        list(range(12, 24)),
        rates_of(weights[12:]),
    )


def test_without_the_schedule_a_scan_shows_its_last_update_only(warned):
    with StateRecorder(sink := lrlog.MemorySink()) as log:
        weights, _ = train(injected(), log, per_call=8)
    assert (steps(sink.points), values(sink.points)) == ([7, 15, 23], rates_of(weights[7::8]))
    assert ["rate=" in warning for warning in warned()] == [True]


def test_a_plateau_takes_over_after_the_warmup():
    warmup = lrlog.schedules.LinearWarmup(0.5, 2)
    plateau = optax.contrib.reduce_on_plateau(factor=0.5, patience=3)
    optimizer, weight, moves = optax.chain(optax.sgd(warmup), plateau), jnp.zeros(()), []
    state = optimizer.init(weight)
    with StateRecorder(sink := lrlog.MemorySink(update_freq="batch"), rate=warmup) as log:
        for _ in range(8):
            change, state = optimizer.update(jnp.ones(()), state, weight, value=jnp.ones(()))
            moves.append(-change.item())
            log.observe(state)
    assert values(sink.points) == close_to(moves)
    assert moves[:3] == [0, 0.25, 0.5] and moves[-1] < 0.5


def test_each_part_of_a_multi_transform_has_its_series():
    parts = {"body": injected(0.25), "head": injected(0.5)}
    optimizer = optax.multi_transform(parts, {"a": "body", "b": "head"})
    weights = {"a": jnp.ones(()), "b": jnp.ones(())}
    change, state = optimizer.update(weights, optimizer.init(weights))
    with StateRecorder() as log:
        log.observe(state)
    assert log.last == {"learning_rate/body": -change["a"], "learning_rate/head": -change["b"]}


def test_flaxs_train_state_and_its_own_optimizer_are_understood():
    pytest.importorskip("flax")
    from flax import nnx
    from flax.training.train_state import TrainState

    state = TrainState.create(apply_fn=None, params={"w": jnp.zeros(())}, tx=optax.sgd(0.5))
    with StateRecorder(sink := lrlog.MemorySink(), rate=0.5) as log:
        for _ in range(3):
            log.observe(state := state.apply_gradients(grads={"w": jnp.ones(())}))
    assert (pairs(sink.points), state.params["w"]) == ([(0, 0.5), (2, 0.5)], -1.5)

    model = nnx.Linear(1, 1, use_bias=False, kernel_init=nnx.initializers.zeros, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, injected(), wrt=nnx.Param)
    with StateRecorder(sink := lrlog.MemorySink()) as log:
        for _ in range(3):
            optimizer.update(model, nnx.grad(lambda model: model(jnp.ones(1)).sum())(model))
            log.observe(optimizer)
    assert -model.kernel[...].item() == close_to(sum(values(sink.points)))
    assert steps(sink.points) == [0, 1, 2]


@pytest.mark.parametrize(("rate", "advice"), [(None, "rate="), (0.1, "constant_schedule")])
def test_a_state_that_shows_too_little_says_what_to_do(rate, advice):
    with StateRecorder(rate=rate) as log, pytest.raises(TypeError, match=advice):
        log.observe(optax.sgd(0.1).init(jnp.zeros(1)))


@pytest.mark.parametrize("rate", [optax.cosine_decay_schedule(0.1, 10), Cosine(0.1, 10)], ids=type)
def test_a_plan_finds_the_mistake_before_training(rate, warned):
    with StateRecorder(
        sink := lrlog.MemorySink(), rate=rate, total_steps=BATCHES, plan=True
    ) as log:
        assert codes(warned()) == ["zero"]
        weights, _ = train(optax.sgd(rate), log)
    planned = lrlog.read(sink, plan=True)
    assert values(planned) == pytest.approx(
        [-weights[step].item() for step in steps(planned)], abs=1e-8
    )
    assert codes(warned()) == ["zero"]


@pytest.mark.skipif(jax.__version_info__ < (0, 5), reason="on a CPU, this JAX itself waits")
def test_observing_does_not_wait_for_a_step_that_is_under_way():
    optimizer = injected()

    @jax.jit
    def slow(state, matrix):
        matrix = jax.lax.fori_loop(0, 60, lambda _, it: jnp.tanh(it @ it), matrix)
        return optimizer.update(matrix[0, :1], state)[1], matrix

    state, matrix = optimizer.init(jnp.zeros(1)), jnp.ones((700, 700))
    with StateRecorder() as log:
        for _ in range(3):  # the first ones compile
            jax.block_until_ready(matrix)
            state, matrix = slow(state, matrix)
            log.observe(state)
        assert not matrix.is_ready()
        assert log.step == 3


def test_in_a_jax_cluster_only_the_first_process_writes():
    """lrlog asks JAX's private state, which this would miss if it moved."""
    done = python("""
    import jax, lrlog.recording.ranks
    from jax._src.distributed import global_state
    assert lrlog.recording.ranks.writes()
    global_state.client, global_state.process_id = object(), 1
    print(lrlog.recording.ranks.writes())
    global_state.client = None
    """)
    assert done.stdout == "False\n"


def test_a_schedule_that_needs_the_runs_length_is_refused_at_once():
    with pytest.raises(ValueError, match="resolve"):
        StateRecorder(rate=lrlog.schedules.Cosine(0.1))


def test_a_static_field_may_change_on_the_way():
    pytest.importorskip("flax")
    from flax.training.train_state import TrainState

    sink, weights = lrlog.MemorySink(), [jnp.zeros(())]
    state = TrainState.create(apply_fn=None, params={"w": weights[0]}, tx=injected())
    with StateRecorder(sink) as log:
        for step in range(BATCHES):
            state = state.apply_gradients(grads={"w": jnp.ones(())})
            weights.append(state.params["w"])
            log.observe(state.replace(apply_fn=step // 15))
    assert values(sink.points) == rates_of(jnp.diff(jnp.stack(weights)))


@pytest.mark.parametrize("calls_before", [1, 20])
def test_another_optimizers_state_is_refused(calls_before):
    adam = optax.adam(RATE)
    other = adam.init([jnp.zeros(1)] * 2) if calls_before == 1 else injected().init(0.0)
    with StateRecorder(lrlog.MemorySink(), rate=RATE) as log:
        for _ in range(calls_before):
            log.observe(adam.init([jnp.zeros(1)]))
        with pytest.raises(ValueError, match="another structure"):
            log.observe(other)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(
            lambda: inject(optax.contrib.schedule_free_sgd, "warmup_steps")(0.1, warmup_steps=5),
            marks=pytest.mark.skipif(
                not hasattr(optax.contrib, "schedule_free_sgd"), reason="this optax has none"
            ),
        ),
        lambda: optax.chain(injected(0.1), optax.scale_by_schedule(RATE)),
        lambda: inject(optax.contrib.prodigy, static_args="betas")(1.0),
    ],
    ids=["schedule-free", "chained", "Prodigy"],
)
def test_an_injected_rate_that_is_scaled_further_is_left_out(make, warned):
    with StateRecorder(sink := lrlog.MemorySink()) as log:
        train(make(), log, span=range(4))
    assert (sink.points, ["rate=" in warning for warning in warned()]) == ([], [True])


def test_what_such_an_optimizer_applies_can_be_given_as_the_rate(warned):
    optimizer = optax.chain(injected(0.1), optax.scale_by_schedule(RATE))
    with StateRecorder(sink := lrlog.MemorySink(), rate=lambda step: 0.1 * RATE(step)) as log:
        weights, _ = train(optimizer, log)
    assert (values(sink.points), warned()) == (rates_of(weights), [])


def test_a_schedule_that_returns_an_array_is_stored_as_numbers():
    class Own(lrlog.schedules.Schedule):
        def __call__(self, step):
            return jnp.asarray(0.5) / (step + 1)

    with StateRecorder(rate=Own(), plan=True, total_steps=BATCHES) as log:
        weights, _ = train(optax.sgd(Own()), log)
    assert values(lrlog.read(log.journal)) == rates_of(weights)


def test_the_wrong_logger_for_optax_names_the_right_one():
    with pytest.raises(TypeError, match="StateRecorder"):
        lrlog.attach(optax.sgd(0.1))
    with lrlog.Recorder() as log, pytest.raises(TypeError, match="record them outside"):
        jax.jit(lambda rate: log.record(0, rate))(0.1)


def test_a_resumed_run_that_dies_after_one_step_logs_only_that_update(warned):
    start = train(injected(0.5), None, span=range(12))
    start[1].hyperparams["learning_rate"] = jnp.asarray(0.25)
    with StateRecorder(sink := lrlog.MemorySink(update_freq="batch")) as log:
        weights, _ = train(injected(0.25), log, span=range(12, 13), start=start)
        assert (log.step, log.last, log.latest) == (13, {"learning_rate": 0.25}, {})
    assert pairs(sink.points) == [(12, -weights[12].item())]
    assert ["nothing shows how many" in warning for warning in warned()] == [True]


@pytest.mark.parametrize("per_call", [1, 4])
@pytest.mark.parametrize("first", [8, 9, 10])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: optax.MultiSteps(inner, 2),
        lambda inner: optax.MultiSteps(inner, 3),
        lambda inner: optax.apply_if_finite(inner, 9),
    ],
    ids=["two batches", "three batches", "skips"],
)
def test_a_resume_with_a_new_rate_logs_no_update_of_the_run_before(wrap, first, per_call, request):
    skipped = (2, 9, 12) if "skips" in request.node.name else ()

    def updates_in(state):
        return int(state.inner_state[1].count if skipped else state.gradient_step)

    def sgd(rate):
        return wrap(optax.sgd(optax.constant_schedule(rate)))

    start = train(sgd(0.5), None, skipped, span=range(first))
    before = updates_in(start[1])
    with StateRecorder(sink := lrlog.MemorySink(update_freq="batch"), rate=0.25) as log:
        _, state = train(sgd(0.25), log, skipped, per_call, range(first, first + 12), start)
    made, logged = list(range(before, updates_in(state))), steps(sink.points)
    assert logged == made[-len(logged) :]
    assert len(made) - len(logged) <= (0 if per_call == 1 else 2)


def test_a_single_scan_is_logged_whole_if_its_start_was_observed(warned):
    optimizer = optax.sgd(RATE)
    with StateRecorder(sink := lrlog.MemorySink(), rate=RATE) as log:
        log.observe({"weights": jnp.zeros(BATCHES), "anywhere": [optimizer.init(jnp.zeros(1))]})
        weights, _ = train(optimizer, log, per_call=BATCHES)
    assert (values(sink.points), warned()) == (rates_of(weights), [])


def test_a_checkpoint_that_is_loaded_on_the_way_takes_the_steps_back(warned):
    with StateRecorder(sink := lrlog.MemorySink()) as log:
        train(injected(), log, span=range(6))
        start = train(injected(), None, span=range(2))
        train(injected(), log, span=range(2, 4), start=start)
    assert (steps(sink.points), warned()) == ([0, 1, 2, 3, 4, 5, 2, 3], [])


def moves_under_a_plateau(optimizer, log):
    weights = {"body": jnp.zeros(()), "head": jnp.zeros(())}
    state, moves = optimizer.init(weights), {"body": [], "head": []}
    for _ in range(5):
        gradients = dict.fromkeys(weights, jnp.ones(()))
        change, state = optimizer.update(gradients, state, weights, value=jnp.ones(()))
        for name in moves:
            moves[name].append(-change[name].item())
        log.observe(state)
    return moves


@pytest.mark.parametrize("where", ["head", "all"])
def test_a_plateau_scales_only_the_parts_that_it_acts_on(where):
    plateau = optax.contrib.reduce_on_plateau(factor=0.5, patience=1)
    head = optax.chain(injected(0.5), plateau) if where == "head" else injected(0.5)
    labels = {"body": "body", "head": "head"}
    optimizer = optax.multi_transform({"body": injected(0.25), "head": head}, labels)
    if where == "all":
        optimizer = optax.chain(optimizer, plateau)
    with StateRecorder(sink := lrlog.MemorySink(update_freq="batch")) as log:
        moves = moves_under_a_plateau(optimizer, log)
    assert {name: values(sink.points, f"learning_rate/{name}") for name in moves} == moves
    assert moves["head"][-1] < 0.5 and (moves["body"][-1] == 0.25) == (where == "head")


def test_a_plateaus_own_count_is_not_taken_for_the_updates():
    optimizer = optax.chain(optax.sgd(0.5), optax.contrib.reduce_on_plateau())
    with StateRecorder(rate=0.5) as log, pytest.raises(TypeError, match="no count of updates"):
        moves_under_a_plateau(optimizer, log)


@pytest.mark.parametrize(
    "target",
    [
        "lrlog.integrations.optax.recorder.layouts_in",
        "lrlog.integrations.optax.recorder.StateRecorder._schedule_info",
        "lrlog.integrations.optax.picking.LeafPicker.pick",
        "lrlog.integrations.optax.probe.OptaxProbe.see",
        "lrlog.recording.recorder.Recorder.report_all",
    ],
)
def test_an_error_within_lrlog_costs_one_warning(target, monkeypatch, warned):
    def fail(*arguments, **keywords):
        raise RuntimeError("injected")

    monkeypatch.delenv("LRLOG_DEBUG")
    monkeypatch.setattr(target, fail)
    with StateRecorder(lrlog.MemorySink()) as log:
        weights, _ = train(injected(0.5), log)
    assert weights.tolist() == [-0.5] * BATCHES
    assert ["injected" in warning for warning in warned()] == [True]


def test_a_mistake_in_the_state_passes_the_guard(monkeypatch):
    monkeypatch.delenv("LRLOG_DEBUG")
    state = injected().init(jnp.zeros(1))
    with StateRecorder() as log:
        with pytest.raises(TypeError, match="outside jit"):
            jax.jit(log.observe)(state)
        log.observe(state)
        with pytest.raises(ValueError, match="another structure"):
            log.observe([state, state])
