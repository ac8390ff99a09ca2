import lrlog


def test_a_tiny_rate_is_not_printed_as_zero(capsys):
    with lrlog.Recorder(lrlog.ConsoleSink()) as log:
        log.record(3, 2.5e-8)
    assert capsys.readouterr().out == "step 3: learning_rate = 2.5e-08\n"
