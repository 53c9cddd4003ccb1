"""The estimate of the time left, which the terminal and the enrolment page share."""

from types import SimpleNamespace

from voicefit import progress


def test_time_left_goes_by_the_pace_since_the_task_resumed_or_began_again(monkeypatch):
    moments = iter([100, 100.5, 110, 120, 122])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(moments)))
    time_left = progress.TimeLeft()
    assert [time_left.seconds(done, 100) for done in (50, 51, 60, 0, 20)] == [None, None, 40, None, 8]
