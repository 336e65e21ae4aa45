"""lstchain's pedestal monitoring, run by run."""

from functools import cached_property

import h5py
import numpy as np

from gammabridge.core.events import EventBatch, Pedestal
from gammabridge.io import layout
from gammabridge.io.tables import Table

_HIGH_GAIN = 0
_MAX_ROWS = 64  # of one run


class Monitoring:
    """The tables name no run. Each subrun adds a block of rows, which merging puts end to end.

    A block's first row comes from the night's calibration run, on another part of the sky. It is
    used only when no row from the run's own interleaved events follows.
    """

    def __init__(self, file: h5py.File, header: EventBatch) -> None:
        paths = [f"{layout.LST_MONITORING}/{name}" for name in ("pedestal", "calibration")]
        is_there = all(path in file and len(file[path]) for path in paths)
        self._tables = [Table(file, path) for path in paths] if is_there else []
        self._header = header

    def of_run(self, run: int) -> Pedestal | None:
        """In photoelectrons, NaN for unusable pixels."""
        if not self._tables:
            return None
        pedestals, calibrations = self._tables
        is_first, run_of_row = self._rows
        rows = np.flatnonzero(run_of_row == run)
        if not len(rows):
            return None
        first = int(rows[0]) if len(calibrations) == len(pedestals) else 0
        calibration = calibrations.rows(first, first + 1)[0]
        to_pe = calibration["dc_to_pe"][_HIGH_GAIN]
        is_usable = (calibration["unusable_pixels"][_HIGH_GAIN] == 0) & (to_pe > 0)
        rows = rows[:: -(-len(rows) // _MAX_ROWS)]
        found = np.concatenate([pedestals.rows(row, row + 1) for row in rows.tolist()])
        is_filled = np.nanmax(found["charge_std"][:, _HIGH_GAIN], axis=1, initial=0) > 0
        is_own = is_filled & ~is_first[rows]
        found = found[is_own if is_own.any() else is_filled]
        if not len(found) or not is_usable.any():
            return None
        mean, std = (
            np.where(is_usable, np.median(found[name][:, _HIGH_GAIN], axis=0) * to_pe, np.nan)
            for name in ("charge_mean", "charge_std")
        )
        return Pedestal(mean, std)

    @cached_property
    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row starts a block, and its run."""
        table, header = self._tables[0], self._header
        wanted = [name for name in ("pedestal_id", "sample_time_max") if name in table]
        columns = table.columns(*wanted)
        is_first = columns.get("pedestal_id", np.arange(len(table))) == 0
        is_first[0] = True
        block = np.cumsum(is_first) - 1
        runs, starts = np.unique(header.obs_id, return_index=True)
        if len(runs) == 1:
            return is_first, np.full(len(table), runs[0])
        if len(runs) == block[-1] + 1:
            return is_first, runs[np.argsort(starts)][block]
        ends_s = np.full(block[-1] + 1, np.nan)
        ends_s[block[~is_first]] = columns.get("sample_time_max", ends_s[block])[~is_first]
        by_time = np.argsort(header.time_s)
        latest = header.time_s[by_time].searchsorted(ends_s, "right") - 1
        return is_first, np.where(np.isnan(ends_s), -1, header.obs_id[by_time[latest.clip(0)]])[
            block
        ]
