import os
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgetailor.config import Budget, Config, Learning, Serving
from edgetailor.control.controller import Controller
from edgetailor.control.telemetry import Readings, read_jetson_stats, read_sysfs
from edgetailor.evaluating.replay import Replay
from edgetailor.launch import running_daemon
from edgetailor.learning.process import pacing
from edgetailor.serving.cameras import IDLE_SECONDS, Cameras
from edgetailor.serving.transport.admission import MOST_BYTES, Admission, Request
from edgetailor_client import Client, Dropped, Refused, Result
from support import FROZEN, edgetailor, eventually, filmed, problems

NO_LEARNING = Learning(method="frozen")


def controller_for(bundle, **budget):
    return Controller(bundle.manifest, Budget(**budget), [0.001] * 3)


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")


@pytest.mark.parametrize("ceiling", [6.3e6, 7e6])
def test_mean_cost_stays_under_the_ceiling_on_hard_frames(bundle, field, ceiling):
    def mean_macs(budget):
        replay = Replay(bundle, Config(learning=NO_LEARNING, budget=budget))
        for frame in filmed(field, "static", 2000)[0]:
            replay.step(frame)
        return replay.status()["mean_macs"]

    assert 0.95 * ceiling < mean_macs(Budget(mean_macs=ceiling)) <= 1.01 * ceiling < mean_macs(Budget())


def test_thresholds_fall_only_while_the_budget_binds(bundle):
    controller, seen = controller_for(bundle, mean_macs=8e6), []
    for exit in (0, 2, 0):
        for _ in range(300):
            controller.record(exit, bundle.manifest.stages[exit].macs, 0)
        seen.append(controller.thresholds(0, 0)[0])
    assert seen == [bundle.manifest.ladder[rung].thresholds for rung in (0, -1, 0)]


def test_a_growing_wait_costs_learning_then_depth_then_frames(bundle):
    controller = controller_for(bundle, latency_ms=100, learner_macs_per_second=1000)
    waits = np.arange(0, 0.1, 0.00001)
    lowered, allowance = zip(
        *((controller.thresholds(w, 0)[1], controller.learner_allowance(0)) for w in waits), strict=True
    )
    assert allowance[0] == 1000 and allowance[-1] == 100
    assert allowance.index(100) < lowered.index(True) < np.argmax(waits > controller.longest_wait)
    assert controller.learner_allowance(60) == pytest.approx(1000)


def test_heat_costs_learning_then_depth_then_frames_and_is_then_called_impossible(bundle):
    controller, steps = controller_for(bundle, temperature_c=80, learner_macs_per_second=1000), []
    for _ in range(20):
        controller.sense(Readings(temperature_c=90), 1)
        steps.append(
            (
                controller.learner_allowance(0) < 1000,
                controller.thresholds(0, 0)[1],
                controller.rest_share > 0,
                bool(controller.problems()),
            )
        )
    assert np.all(np.diff(np.argmax(steps, 0)) > 0) and "impossible" in controller.problems()[0]
    controller.sense(Readings(temperature_c=60), 100)
    assert (controller.pressure(0), controller.rest_share, controller.problems()) == (0, 0, [])
    controller.sense(Readings(), 1)
    assert "no reading" in controller.problems()[0]


def test_defaults_follow_the_measured_speed(bundle):
    quick, slow = (Controller(bundle.manifest, Budget(), [seconds] * 3).status(0)["budget"] for seconds in (0.01, 0.1))
    assert slow["latency_ms"] == pytest.approx(10 * quick["latency_ms"])
    assert slow["learner_macs_per_second"] == pytest.approx(quick["learner_macs_per_second"] / 10)


@given(st.lists(st.tuples(st.integers(1, 900), st.floats(0, 3)), min_size=1, max_size=20))
def test_the_learner_never_outruns_its_allowance(jobs):
    clock, gauge, record = [0.0], pacing.Gauge(100.0), []

    def sleep(seconds):
        record.append((clock[0], gauge.spent))
        clock[0] += seconds + 1e-6

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: clock[0], sleep=sleep))
        pacer = pacing.Pacer(gauge)
        for macs, rest in jobs:
            pacer.pay(macs)
            sleep(rest)
    moments, spent = np.array(record).T
    ahead = spent - 100 * moments
    assert (ahead - np.minimum.accumulate(ahead)).max() <= 100 * pacing.BURST_SECONDS + 0.01
    assert gauge.spent == pytest.approx(sum(macs for macs, _ in jobs))


def test_cameras_take_turns_and_each_loses_only_its_own_stale_frames():
    dropped = []
    waiting = Admission(dropped.append)
    for camera, arrived in [*(("busy", moment) for moment in range(6)), ("quiet", 0)]:
        waiting.add(Request(camera, {}, b"", arrived, 0, None))
    taken = [waiting.take(stale_before=3) for _ in range(4)]
    assert [(each.camera, each.arrived) for each in taken] == [("busy", 3), ("quiet", 0), ("busy", 4), ("busy", 5)]
    assert ([each.arrived for each in dropped], waiting.frames) == ([0, 1, 2], 0)


@pytest.mark.parametrize("frames, room, lost", [(8, False, 0), (16, True, 1)])
def test_waiting_bytes_are_bounded(frames, room, lost):
    dropped, payload = [], bytes(MOST_BYTES // frames)
    waiting = Admission(dropped.append)
    for _ in range(frames):
        waiting.add(Request("gate", {}, payload, 0, 0, None))
    assert (waiting.make_room(), len(dropped)) == (room, lost)


def test_cameras_past_the_limit_are_answered_but_displace_only_the_idle(bundle, field):
    replay = Replay(bundle, Config(learning=NO_LEARNING, serving=Serving(max_cameras=2)))
    assert {replay.step(field.images[0], f"camera{n}").class_id for n in range(5)} == {field.labels[0]}
    status = replay.status()
    assert (list(status["cameras"]), status["untracked_frames"]) == (["camera0", "camera1"], 3)
    cameras = Cameras(1, ("a", "b"), (gone := []).append, print)
    assert [cameras.get(*seen).tracked for seen in [("a", 0), ("b", 1), ("b", IDLE_SECONDS + 1)]] == [True, False, True]
    assert gone == ["a"]


def test_sysfs_is_read_as_an_orin_lays_it_out(tmp_path):
    rails = {f"in{n}_label": name for n, name in enumerate(["VDD_CPU_GPU_CV", "VDD_SOC"], 1)}
    rails |= {
        "name": "ina3221",
        "in1_input": 5000,
        "curr1_input": 400,
        "in2_input": 5000,
        "curr2_input": 200,
        "in7_label": "sum",
    }
    write_tree(tmp_path / "class/hwmon/hwmon3", rails)
    write_tree(
        tmp_path / "class/thermal",
        {f"thermal_zone{n}/temp": each for n, each in enumerate([51500, -256000, "", 47000])},
    )
    write_tree(tmp_path / "class/devfreq", {"17000000.gpu/device/load": 345, "15340000.vic/device/load": 999})
    assert read_sysfs(tmp_path) == Readings(51.5, 3.0, 34.5)
    write_tree(tmp_path / "class/hwmon/hwmon3", {"in3_label": "VDD_IN", "in3_input": 5000, "curr3_input": 1000})
    assert read_sysfs(tmp_path).power_w == 5 and read_sysfs(tmp_path / "absent") == Readings()


def test_jetson_stats_may_have_no_power_and_offline_zones():
    zones = {"cpu": {"temp": 50.0, "online": True}, "cv0": {"temp": 900, "online": False}}
    board = SimpleNamespace(temperature=zones, gpu={"gpu": {"status": {"load": 12.0}}}, power={})
    assert read_jetson_stats(board) == Readings(50, None, 12)
    board.power = {"tot": {"power": 7500}}
    assert read_jetson_stats(board).power_w == 7.5


def test_a_hot_board_raises_pressure_and_a_hung_sensor_shows_as_stale(bundle, field, tmp_path):
    write_tree(tmp_path, {(zone := "class/thermal/thermal_zone0/temp"): 95000})
    with running_daemon(
        bundle.path, *FROZEN, settings=f'[budget]\ntemperature_c = 80\n[telemetry]\nsysfs = "{tmp_path}"'
    ) as client:
        eventually(lambda: client.status()["budget"]["pressure"] > 0)
        os.mkfifo(tmp_path / "hung")
        (tmp_path / "hung").replace(tmp_path / zone)
        eventually(lambda: "telemetry is stale" in problems(client))
        assert client.status()["telemetry"]["temperature_c"] is None
        assert client.classify(field.images[0]).class_id == field.labels[0]


def test_budgets_change_while_running_and_overload_is_told_and_counted(bundle, field):
    hard = filmed(field, "static", 300)[0]
    with running_daemon(bundle.path, *FROZEN, settings='[serving]\nengine = "torch"') as client:
        results = [client.classify(frame, deadline_ms=0) for frame in hard[:50]]
        assert {result.exit for result in results} == {1} and any(result.cut_short for result in results)
        assert not any(client.classify(frame).cut_short for frame in hard[:50])

        assert "latency_ms = 0.001" in edgetailor("budget", "latency_ms=0.001", "--endpoint", client.endpoint).stdout
        assert "impossible" in problems(client)
        for bad in ({"mean_macs": 5}, {"latency": 5}, {"power_w": "x"}):
            with pytest.raises(Refused, match=next(iter(bad))):
                client.command("budget", set=bad)

        client.command("budget", set={"latency_ms": 5})
        with Client(client.endpoint) as quiet:
            flood = [client.submit(frame, "flood") for frame in [*hard] * 10]
            assert isinstance(quiet.submit(field.images[0], "quiet").outcome(), Result)
        outcomes = [pending.outcome() for pending in flood]
        dropped = sum(isinstance(each, Dropped) for each in outcomes)
        assert dropped + sum(isinstance(each, Result) for each in outcomes) == 3000 and isinstance(outcomes[-1], Result)
        assert client.status()["refused"]["dropped"] == dropped > 0
