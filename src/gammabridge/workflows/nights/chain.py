"""One model's way from a night's DL1 to its DL3."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gammabridge.core.errors import GammabridgeError, OutputError
from gammabridge.core.progress import note
from gammabridge.core.provenance import digest_of
from gammabridge.io.dl2 import read_dl2
from gammabridge.io.gadf_writer import HDU_INDEX, OBS_INDEX, dl3_name, write_indexes, write_run
from gammabridge.io.responses import Response, read_responses, write_response
from gammabridge.reconstruction.reconstructor import Reconstructor
from gammabridge.workflows.attaching import shared_cuts
from gammabridge.workflows.diagnose import diagnose_run, page_name
from gammabridge.workflows.dl3 import observations, plain_cuts
from gammabridge.workflows.irf import ResponseOptions, responses_of
from gammabridge.workflows.measuring import Part, parts_by_run
from gammabridge.workflows.nights.ledger import Ledger, identity
from gammabridge.workflows.predict import dl2_name, predict_files
from gammabridge.workflows.response_inputs import from_dl1

_SAME_NOISE = 1.04  # runs within this factor share a response
_RESPONSE_FILES = 4  # of a run, whose sky the response gets


@dataclass
class Chain:
    model: Reconstructor
    folder: Path
    ledger: Ledger
    subruns: dict[Path, dict[str, Any]] = field(default_factory=dict)  # each DL1's facts
    responses: dict[int, dict[Path, Response]] = field(default_factory=dict)  # by run
    failures: dict[Path, str] = field(default_factory=dict)
    left_out: set[int] = field(default_factory=set)  # runs

    def dl2_path(self, dl1: Path) -> Path:
        return self.folder / "dl2" / dl2_name(dl1)

    def runs(self) -> dict[int, list[Path]]:
        found = defaultdict(list)
        for path, facts in self.subruns.items():
            for obs_id in facts["runs"]:
                found[obs_id].append(path)
        return {run: files for run, files in sorted(found.items()) if run not in self.left_out}

    def reconstruct(self, files: dict[Path, dict[str, Any]]) -> None:
        """`files` are the DL1 files and their identities."""
        (self.folder / "dl2").mkdir(parents=True, exist_ok=True)
        inputs = {path: [known, self.model.file.checksum] for path, known in files.items()}
        new = [p for p in files if self.ledger.facts(self.dl2_path(p), inputs[p]) is None]
        note(f"{self.model.file.path.name}: {len(new)} of {len(files)} subruns are new or changed.")
        outputs = {path: self.dl2_path(path) for path in new}
        self.ledger.begin(*outputs.values())

        def enter(path: Path) -> None:
            self.ledger.finish(outputs[path], inputs[path], _facts(path, outputs[path]))

        self.failures |= predict_files(self.model, outputs, False, when_written=enter)
        for path in files:
            if path not in self.failures:
                facts = self.ledger.facts(self.dl2_path(path), inputs[path])
                self.subruns[path] = facts | {"inputs": digest_of(inputs[path])}
        self.ledger.remove_others(self.folder / "dl2", {*map(self.dl2_path, self.subruns)})

    def diagnose(self) -> tuple[list[dict[str, Any]], dict[int, str]]:
        """Each run's entry as `diagnose` gives it, and the message of each that has none."""
        folder, found, failures = self.folder / "diagnosis", {}, {}
        parts: dict[Path, dict[int, Part]] = {}
        folder.mkdir(exist_ok=True)
        for obs_id, files in self.runs().items():
            page, inputs = folder / page_name(obs_id), [self.subruns[f]["inputs"] for f in files]
            if (entry := self.ledger.facts(page, inputs)) is None:
                try:
                    parts |= {f: parts_by_run(self.model, f) for f in files if f not in parts}
                    if not (own := [parts[f][obs_id] for f in files if obs_id in parts[f]]):
                        continue  # it has no showers
                    self.ledger.begin(page)
                    entry = diagnose_run(self.model, obs_id, own, page)
                except OutputError:
                    raise
                except GammabridgeError as error:
                    failures[obs_id] = f"Run {obs_id} cannot be diagnosed. {error}"
                    continue
                self.ledger.finish(page, inputs, entry)
            found[page] = entry
        self.ledger.remove_others(folder, set(found))
        return list(found.values()), failures

    def respond(self, simulations: Sequence[Path], options: ResponseOptions) -> None:
        """One response for each sky, made with the first run that has it."""
        by_noise: dict[float, dict[Path, Response]] = {}
        made_from = [[*map(identity, simulations)], options.model_dump()]
        for obs_id, files in self.runs().items() if simulations else ():
            noises = [self.subruns[path]["noise_pe"].get(str(obs_id)) for path in files]
            noise = float(np.median([n for n in noises if n] or 1))
            near = (
                known for known in by_noise if abs(math.log(known / noise)) < math.log(_SAME_NOISE)
            )
            if (shared := next(near, noise)) not in by_noise:
                typical = sorted(
                    files,
                    key=lambda p: abs(self.subruns[p]["noise_pe"].get(str(obs_id), 0) - noise),
                )
                data = typical[:_RESPONSE_FILES]
                inputs = [made_from, [self.subruns[path]["inputs"] for path in data]]
                by_noise[noise] = self._responses(obs_id, data, simulations, options, inputs)
            self.responses[obs_id] = by_noise[shared]
        self.ledger.remove_others(self.folder / "irf", {p for r in by_noise.values() for p in r})

    def _responses(
        self,
        obs_id: int,
        data: Sequence[Path],
        simulations: Sequence[Path],
        options: ResponseOptions,
        inputs: object,
    ) -> dict[Path, Response]:
        def path(node: int) -> Path:
            return self.folder / "irf" / f"irf_Run{obs_id:05d}_{node}.fits.gz"

        nodes = self.ledger.facts(path(0), inputs) or 1
        if not all(self.ledger.facts(path(node), inputs) for node in range(nodes)):
            note(f"Computing the response for the sky of run {obs_id}.")
            (found,) = responses_of(
                from_dl1(self.model, simulations, data, options.light_scale), options
            )
            nodes = len(found)
            path(0).parent.mkdir(exist_ok=True)
            self.ledger.begin(*map(path, range(nodes)))
            for node, response in enumerate(found):
                write_response(path(node), response)
                self.ledger.finish(path(node), inputs, nodes)
        return read_responses(map(path, range(nodes)))

    def write_dl3(self, min_intensity_pe: float | None, source_name: str) -> dict[int, str]:
        """Return the message of each run that had to be left out."""
        folder, written, failures = self.folder / "dl3", {}, {}
        folder.mkdir(exist_ok=True)
        for obs_id, files in self.runs().items():
            responses, path = self.responses.get(obs_id, {}), folder / dl3_name(obs_id)
            inputs = [[self.subruns[f]["inputs"] for f in files], [*map(identity, responses)]]
            inputs.append([min_intensity_pe, source_name])
            if self.ledger.facts(path, inputs) is None:
                self.ledger.begin(path, folder / HDU_INDEX)
                (folder / HDU_INDEX).unlink(missing_ok=True)
                dl2 = [*map(self.dl2_path, files)]
                cuts = (
                    shared_cuts(responses) if responses else plain_cuts(dl2, None, min_intensity_pe)
                )
                try:
                    ((seen, response, cards),) = observations(
                        map(read_dl2, dl2), cuts, responses, obs_id
                    )
                except GammabridgeError as error:
                    failures[obs_id] = str(error)
                    continue
                write_run(path, seen, response, source_name, cards)
                self.ledger.finish(path, inputs, {})
            written[path] = inputs
        indexes = folder / OBS_INDEX, folder / HDU_INDEX
        listed = list(written.values())
        self.ledger.remove_others(folder, {*written, *(indexes if written else ())})
        if written and any(self.ledger.facts(index, listed) is None for index in indexes):
            self.ledger.begin(*indexes)
            write_indexes(folder, list(written))
            for index in indexes:
                self.ledger.finish(index, listed, {})
        return failures


def _facts(dl1: Path, path: Path) -> dict[str, Any]:
    dl2 = read_dl2(path)
    if dl2.truth is not None:
        raise GammabridgeError(
            f"{dl1} is a simulation. Give it with --simulations, not among the subruns."
        )
    return {
        "runs": np.unique(dl2.header.obs_id).tolist(),
        "events": len(dl2.header),
        "noise_pe": dl2.provenance["noise_pe"],
        "warnings": dl2.provenance["warnings"],
        "night": dl2.origin.get("night", {}),
    }
