"""Makes one of lrlog's own functions fail, to test the error boundary."""

import contextlib
import sys

# These are the boundary itself.
_BOUNDARY_MODULES = (
    "lrlog.common.guard",
    "lrlog.common.messages",
    "lrlog.integrations.torch.hooks",
)
_BOUNDARY_FUNCTIONS = ("_guard", "_rate_guard", "_runs", "new_guard", "guard", "<lambda>")


def _is_lrlogs(frame):
    module = frame.f_globals.get("__name__", "")
    return module.startswith("lrlog.") and module not in _BOUNDARY_MODULES


def _guarded_call(frame):
    """Return a name for this call if lrlog makes it below an entry, and else None."""
    callers = []
    caller = frame.f_back
    while caller:
        if _is_lrlogs(caller):
            callers.append(caller.f_code.co_name)
        caller = caller.f_back
    name = frame.f_code.co_name
    # To open a sink is to check an argument, so an error there rightly reaches the user.
    is_exempt = {"open_early", "<module>", *_BOUNDARY_FUNCTIONS} & {name, *callers}
    if not _is_lrlogs(frame) or not callers or is_exempt or name.startswith("<"):
        return None
    return callers[-1], len(callers), frame.f_globals["__name__"], name


@contextlib.contextmanager
def tracing(on_call):
    """Call `on_call` with the name of each call that lrlog makes below an entry, on this thread.

    A name is the entry, the depth below it, the module and the function.
    """

    def trace(frame, event, argument):
        if call := _guarded_call(frame):
            on_call(call)

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)


def failing_at(target):
    """Return a context in which the first such call raises."""

    def fail(call):
        if call == target:
            raise ZeroDivisionError("injected")

    return tracing(fail)


# Between an entry and its guard there are only these, which do nothing but get there.
_WAY_TO_GUARD = {
    "_release",
    "_wait",
    "_read_pending_values",
    "deadline_in",
    "forget",
    "settle",
    "before_update",
    "after_parameter",
    "_call",
    "_call_guarded",
    "__init__",
}
INSIDE_GUARD = {"_begins_update", "_replace_adapters", "_are_same", "refresh"}


def leads_to_guard(call):
    """Return whether this is a call on the way from an entry to its guard."""
    _, depth, module, name = call
    is_the_optimizer = module.startswith("lrlog.optimizers") and module != "lrlog.optimizers.probe"
    return is_the_optimizer or (name in _WAY_TO_GUARD and depth <= 2)
