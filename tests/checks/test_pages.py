"""The manual's examples of each finding: a wrong one, its message, a right one, and silencing."""

import itertools
import json
import re

import pytest
import torch
from torch.optim import lr_scheduler

import lrlog
from lrlog.checks import CODES
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")


def findings_of(example, checks=True):
    optimizer, findings = torch.optim.SGD([torch.zeros(1)], 0.1), []

    def train(after_update=int, after_epoch=int, optimizer=optimizer, updates=400):
        with lrlog.attach(optimizer, [], total_steps=400, steps_per_epoch=20, checks=checks) as log:
            for step in range(updates):
                optimizer.step(), after_update()
                if step % 20 == 19:
                    after_epoch()
            saved = optimizer.state_dict()
        findings.extend(log.findings)
        return saved

    def checkpoint(lr):
        return train(optimizer=torch.optim.SGD([torch.zeros(1)], lr), updates=20)

    def resume(make, load_scheduler):
        first = make(earlier := torch.optim.SGD([torch.zeros(1)], 0.1))
        saved, second = train(first.step, optimizer=earlier, updates=300), make(optimizer)
        optimizer.load_state_dict(saved)
        if load_scheduler:
            second.load_state_dict(first.state_dict())
        train(second.step, updates=100)

    def add_group():
        if len(optimizer.param_groups) == 1:
            optimizer.add_param_group({"params": [torch.zeros(1)]})

    accuracy = itertools.count().__next__
    exec(example, vars(lr_scheduler) | locals() | {"__name__": "example"})
    return findings


def section_of(code):
    page = (ROOT / "docs" / "symptoms.md").read_text()
    return page.partition(f"\n### {code}\n")[2].partition("\n### ")[0]


@pytest.mark.parametrize("code", CODES)
def test_the_wrong_example_gives_the_message_and_the_right_one_none(code):
    section = section_of(code)
    wrong, message, right = re.findall(r"```\w+\n(.*?)```", section, re.S)
    assert [f"lrlog: {finding}" for finding in findings_of(wrong)] == [" ".join(message.split())]
    assert findings_of(right) == []
    (silencing,) = re.findall(r"`checks=(.*?)`", section)
    assert findings_of(wrong, json.loads(silencing)) == []
