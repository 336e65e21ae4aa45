"""Where things are in lstchain and ctapipe files."""

LAYOUT = "/configuration/instrument/subarray/layout"
OPTICS = "/configuration/instrument/telescope/optics"
CAMERAS = "/configuration/instrument/telescope/camera"

LST_IMAGES = "/dl1/event/telescope/image/LST_LSTCam"
LST_PARAMETERS = "/dl1/event/telescope/parameters/LST_LSTCam"
LST_MONITORING = "/dl1/event/telescope/monitoring"
LST_DL2 = "/dl2/event/telescope/parameters/LST_LSTCam"
LST_INTENSITY = "gammabridge_intensity"  # a column of it
LST_RUNS = "/simulation/run_config"

IMAGES = "/dl1/event/telescope/images"
PARAMETERS = "/dl1/event/telescope/parameters"
TRIGGER = "/dl1/event/subarray/trigger"
TELESCOPE_TRIGGER = "/dl1/event/telescope/trigger"
FIXED_POINTING = "/configuration/telescope/pointing"
MOVING_POINTING = "/dl0/monitoring/telescope/pointing"
OLD_MOVING_POINTING = "/dl1/monitoring/telescope/pointing"
SHOWERS = "/simulation/event/subarray/shower"
TRUE_IMAGES = "/simulation/event/telescope/images"
IMPACTS = "/simulation/event/telescope/impact"
SHOWER_DISTRIBUTION = "/simulation/service/shower_distribution"
RUNS = "/configuration/simulation/run"

PREFIX = "gammabridge"
# Each optional column of `Predictions`: ctapipe's table for it, and its name after the prefix.
OPTIONAL_COLUMNS = {
    "energy_error": ("energy", "log_energy_uncert"),
    "energy_error_95": ("energy", "log_energy_uncert_95"),
    "direction_error_deg": ("geometry", "ang_distance_uncert"),
    "direction_error_95_deg": ("geometry", "ang_distance_uncert_95"),
    "goodness": ("geometry", "goodness_of_fit"),
    "noise_goodness": ("geometry", "noise_goodness"),
    "anomaly": ("classification", "anomaly"),
    **{
        f"{kind}_probability": ("classification", f"{kind}_probability")
        for kind in ("proton", "electron", "muon", "helium", "nucleus")
    },
}
PROVENANCE = "gammabridge_provenance"  # a root attribute that holds JSON


def of_telescope(group: str, tel_id: int) -> str:
    return f"{group}/tel_{tel_id:03d}"


def dl2_table(kind: str, tel_id: int | None = None) -> str:
    """`kind` is energy, geometry or classification."""
    if tel_id is None:
        return f"/dl2/event/subarray/{kind}/{PREFIX}"
    return of_telescope(f"/dl2/event/telescope/{kind}/{PREFIX}", tel_id)
