"""The commands. Each hands its arguments to the Python function of the same name."""

import json
import sys
import webbrowser
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import gammabridge

app = typer.Typer(
    help="Reconstruct Cherenkov telescope events, with unsupervised domain adaptation.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

OutFolder = Annotated[Path, Option(metavar="DIR", help="The folder for the results.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace results that exist.")]
DataFiles = Annotated[
    list[Path] | None, Option(metavar="FILE...", help="DL1 in place of the study's.")
]
Efficiency = Annotated[float | None, Option(help="The share of gammas kept in each bin. [0.7]")]
LightScale = Annotated[
    float | None, Option(help="The data's light over the simulations', if you know it. [fitted]")
]
MinIntensity = Annotated[float | None, Option(help="[just above the data's threshold]")]
OffRegions = Annotated[int | None, Option(metavar="N", help="In each run, if they fit. [3]")]
Radius = Annotated[float | None, Option(metavar="DEG", help="Of the ON region. [0.2]")]
Scheduler = Annotated[
    str | None,
    Option(help="Use Dask: a number of local workers, an address, or a .json or SLURM .yaml file."),
]
SourceName = Annotated[str | None, Option(help="For headers and titles.")]


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    """Options that were left out take the Python function's defaults."""
    return {name: value for name, value in arguments.items() if value is not None}


def _show_version(wanted: bool) -> None:
    if wanted:
        from gammabridge.core.provenance import software_version

        print(f"gammabridge {software_version()}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    out: OutFolder,
    preset: Annotated[str, Option(help="The size: debug or full.")] = "full",
    overwrite: Overwrite = False,
    show: Annotated[
        bool, Option("--open/--no-open", help="From a terminal, open the report.")
    ] = True,
) -> None:
    """Run the whole job on simulated events, and leave a model and a report."""
    report = gammabridge.demo(out=out, preset=preset, overwrite=overwrite)
    print(report)
    if show and sys.stdout.isatty():
        webbrowser.open(report.resolve().as_uri())


@app.command()
def simulate(
    kind: Annotated[str, Argument(help="gamma, gamma-diffuse, proton or night.")],
    out: Annotated[Path, Option(help="The DL1 file, or for a night the folder.")],
    events: Annotated[int | None, Option(help="Triggered events to write.")] = None,
    seed: Annotated[int | None, Option(help="Equal seeds give equal showers. [0]")] = None,
    min_intensity_pe: Annotated[
        float | None, Option(help="Drop fainter images. [0; night: 50]")
    ] = None,
    zenith_deg: Annotated[float | None, Option(help="Of the pointing, 0 to 50. [20]")] = None,
    azimuth_deg: Annotated[float | None, Option(help="Of the pointing. [180]")] = None,
    energy_min_tev: Annotated[float | None, Option(help="[gammas: 0.01; protons: 0.03]")] = None,
    energy_max_tev: Annotated[float | None, Option(help="[gammas: 50; protons: 100]")] = None,
    spectral_index: Annotated[float | None, Option(help="Of the thrown showers. [-2]")] = None,
    scatter_radius_m: Annotated[float | None, Option(help="[gammas: 600; protons: 800]")] = None,
    viewcone_deg: Annotated[float | None, Option(help="[diffuse gammas: 2.5; protons: 6]")] = None,
    offset_deg: Annotated[
        float | None, Option(help="Of a point source from the pointing. [0.4]")
    ] = None,
    nsb: Annotated[
        float | None, Option(help="Night-sky light in dark skies; full moon is 30. [1]")
    ] = None,
    stars: Annotated[int | None, Option(help="Bright stars in the camera. [0]")] = None,
    dead_pixels: Annotated[float | None, Option(help="The share that reads zero. [0]")] = None,
    optical_efficiency: Annotated[float | None, Option(help="Relative to nominal. [1]")] = None,
    psf_deg: Annotated[float | None, Option(help="Gaussian width on the axis. [0.028]")] = None,
    transmission: Annotated[float | None, Option(help="Of the air, relative to clear. [1]")] = None,
    time_shift_ns: Annotated[float | None, Option(help="Added to all peak times. [0]")] = None,
    time_jitter_ns: Annotated[
        float | None, Option(help="Spread of the pixels' time offsets. [0]")
    ] = None,
    extractor: Annotated[str | None, Option(help="local-peak or unbiased. [local-peak]")] = None,
    camera_seed: Annotated[int | None, Option(help="Places stars and pixel faults. [0]")] = None,
    telescopes: Annotated[int | None, Option(help="LSTs in the array. [1]")] = None,
    telescope_conditions: Annotated[
        str | None,
        Option(help="By telescope, as in '{2: {nsb: 5}, 3: {optical_efficiency: 0.85}}'."),
    ] = None,
    runs: Annotated[int | None, Option(help="Night: wobble runs. [2]")] = None,
    run_seconds: Annotated[float | None, Option(help="Night: the length of each run. [15]")] = None,
    flux_multiplier: Annotated[
        float | None, Option(help="Night: the source's flux in Crabs. [1]")
    ] = None,
    start: Annotated[str | None, Option(help="Night: UTC. [2022-11-24T01:11:00]")] = None,
    ra_deg: Annotated[float | None, Option(help="Night: the source, in ICRS. [the Crab]")] = None,
    dec_deg: Annotated[float | None, Option(help="Night: the source, in ICRS. [the Crab]")] = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate labelled showers, or a night of unlabelled wobble runs, as ctapipe DL1."""
    options = _given(locals())
    if telescope_conditions:
        from gammabridge.core.config import parse_yaml

        options["telescope_conditions"] = parse_yaml(telescope_conditions, "--telescope-conditions")
    print(gammabridge.simulate(**options))


@app.command()
def inspect(
    file: Path,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say what a DL1, DL2 or model file holds."""
    import yaml

    found = gammabridge.inspect(file)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        print(
            yaml.safe_dump(
                found, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100
            ),
            end="",
        )


@app.command()
def train(
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")],
    config: Annotated[Path | None, Argument(help="A YAML recipe. Options override it.")] = None,
    source: Annotated[
        list[Path] | None, Option(metavar="FILE...", help="Simulated gammas and protons.")
    ] = None,
    target: Annotated[
        list[Path] | None, Option(metavar="FILE...", help="Unlabelled data to adapt to.")
    ] = None,
    from_model: Annotated[
        Path | None,
        Option("--from", metavar="MODEL", help="Adapt this network, on its own source by default."),
    ] = None,
    model: Annotated[
        str | None, Option(help="physnet, prime, forest, impact, stereo, ... [compact]")
    ] = None,
    tune: Annotated[
        bool | None,
        Option(
            "--tune", help="Fit the source's optics and sky to the target. [with --target alone]"
        ),
    ] = None,
    light_scale: LightScale = None,
    brightest_sky: Annotated[
        float | None, Option(help="Also learn skies up to this many times the source's. [tuned: 5]")
    ] = None,
    select: Annotated[
        str | None, Option(help="The checkpoint: last, or estimate (on the target). [last]")
    ] = None,
    adapt: Annotated[
        str | None,
        Option(
            help="A domain loss: dann, deepjdot or deepcoral; for real data cdann, cdeepjdot or "
            "cdeepcoral; or none."
        ),
    ] = None,
    balance: Annotated[
        str | None, Option(help="uncertainty, gradnorm or fixed. [uncertainty]")
    ] = None,
    match_noise: Annotated[
        bool | None, Option("--match-noise", help="Give the source the target's noise.")
    ] = None,
    noise_route: Annotated[
        str | None,
        Option(help="Match noise from pedestal, images or monitoring. [the first that a file has]"),
    ] = None,
    poisson_pe: Annotated[
        float | None, Option(help="Add plain Poisson noise of this mean. [0]")
    ] = None,
    epochs: Annotated[float | None, Option(help="Passes over the source. [10]")] = None,
    steps: Annotated[int | None, Option(help="Batches, in place of --epochs.")] = None,
    batch_size: Annotated[int | None, Option(help="Events for each domain. [256]")] = None,
    learning_rate: Annotated[float | None, Option(help="[the model's own]")] = None,
    pretrain_steps: Annotated[
        int | None, Option(help="prime: in-paint source and target for so many steps first. [0]")
    ] = None,
    devices: Annotated[int | None, Option(help="GPUs, or processes, on this machine. [1]")] = None,
    seed: Annotated[int | None, Option(help="[0]")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a model. After a kill, the same command resumes."""
    options = _given(locals())
    if noise_route:
        options["match_noise"] = options.pop("noise_route")
    print(gammabridge.train(**options))


@app.command()
def predict(
    model: Path,
    files: Annotated[list[Path], Argument(help="DL1 files, or folders of them.")],
    out: OutFolder,
    backend: Annotated[
        str, Option(help="onnx, or torch: the reference, which uses a GPU.")
    ] = "onnx",
    extrapolate: Annotated[
        bool, Option("--extrapolate", help="Run on data far outside the model's training.")
    ] = False,
    drop_invalid: Annotated[
        bool, Option("--drop-invalid", help="No NaN rows in lstchain DL2, for its DL3 tool.")
    ] = False,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Reconstruct DL1 files into DL2 files of the same family."""
    print(*gammabridge.predict(**locals()), sep="\n")


@app.command()
def evaluate(
    files: Annotated[list[Path], Argument(help="DL2 files of simulations, or folders of them.")],
    out: OutFolder,
    efficiency: Efficiency = None,
    min_intensity_pe: Annotated[
        float | None, Option(help="Score only brighter events. [0]")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Compute resolutions, bias, AUC and effective area, for each model."""
    print(gammabridge.evaluate(**_given(locals())))


@app.command()
def diagnose(
    model: Path,
    files: Annotated[list[Path], Argument(help="DL1 files, or folders of them.")],
    out: OutFolder,
    overwrite: Overwrite = False,
) -> None:
    """Say for each run whether the model can be trusted on it, and if not, what to do."""
    print(gammabridge.diagnose(**locals()))


@app.command()
def explain(
    model: Path,
    file: Annotated[Path, Argument(help="A DL1 file with images.")],
    out: OutFolder,
    events: Annotated[int | None, Option(help="How many, from faint to bright. [6]")] = None,
    event_id: Annotated[list[int] | None, Option(help="This event. May be repeated.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Show events on the camera, with the pixels that each task looked at."""
    print(gammabridge.explain(**_given(locals())))


@app.command()
def export(
    model: Path,
    out: Annotated[Path, Option(metavar="FILE", help="The ONNX file to write.")],
    like: Annotated[
        Path | None, Option(metavar="DL1", help="Take pixels in this file's order. [the model's]")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a network as one ONNX graph, from camera images to results."""
    print(gammabridge.export(**locals()))


@app.command()
def irf(
    files: Annotated[list[Path], Argument(help="Simulated gammas and protons, as DL1 or DL2.")],
    out: OutFolder,
    model: Annotated[Path | None, Option(help="The model, if the simulations are DL1.")] = None,
    data: Annotated[
        list[Path] | None, Option(metavar="FILE...", help="DL1 whose noise the response is for.")
    ] = None,
    cuts: Annotated[str | None, Option(help="efficiency or sensitivity. [efficiency]")] = None,
    efficiency: Efficiency = None,
    containment: Annotated[
        float | None, Option(help="The share of gammas within RAD_MAX. [0.7]")
    ] = None,
    full_enclosure: Annotated[
        bool, Option("--full-enclosure", help="A PSF in place of RAD_MAX.")
    ] = False,
    event_classes: Annotated[
        int | None, Option(metavar="N", help="Also split the events by direction error. [1]")
    ] = None,
    min_intensity_pe: MinIntensity = None,
    light_scale: LightScale = None,
    overwrite: Overwrite = False,
) -> None:
    """Compute cuts, response functions and the sensitivity, for each simulated pointing."""
    print(*gammabridge.irf(**_given(locals())), sep="\n")


@app.command()
def dl3(
    files: Annotated[list[Path], Argument(help="DL2 of observations, or folders of them.")],
    out: OutFolder,
    irf: Annotated[Path | None, Option(metavar="DIR", help="What 'irf' wrote.")] = None,
    gammaness: Annotated[float | None, Option(help="The cut without a response. [0.7]")] = None,
    min_intensity_pe: MinIntensity = None,
    source_name: SourceName = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a GADF event list for each run, and the index files."""
    print(gammabridge.dl3(**_given(locals())))


@app.command()
def detect(
    folder: Annotated[Path, Argument(metavar="DL3_DIR", help="GADF data of any telescope.")],
    ra: Annotated[float, Option(metavar="DEG", help="Of the source, in ICRS.")],
    dec: Annotated[float, Option(metavar="DEG", help="Of the source, in ICRS.")],
    out: OutFolder,
    radius: Radius = None,
    off_regions: OffRegions = None,
    optimize: Annotated[
        bool, Option("--optimize", help="Tune cuts on a quarter of the events, and count the rest.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Count a source against OFF regions, and map the significance around it."""
    print(gammabridge.detect(**_given(locals())))


@app.command()
def night(
    model: Annotated[list[Path], Argument(help="A model, or several to compare.")],
    folder: Annotated[Path, Argument(metavar="DL1_DIR", help="The night's subruns.")],
    out: OutFolder,
    ra: Annotated[float | None, Option(metavar="DEG", help="[between the wobbles]")] = None,
    dec: Annotated[float | None, Option(metavar="DEG", help="[between the wobbles]")] = None,
    simulations: Annotated[
        list[Path] | None, Option(metavar="FILE...", help="DL1 for a response, and so a spectrum.")
    ] = None,
    radius: Radius = None,
    off_regions: OffRegions = None,
    optimize: Annotated[bool, Option(help="Tune the detection's cuts on part of the data.")] = True,
    efficiency: Efficiency = None,
    min_intensity_pe: MinIntensity = None,
    light_scale: LightScale = None,
    source_name: SourceName = None,
    keep_failed: Annotated[
        bool, Option("--keep-failed", help="Also use the runs that fail their diagnosis.")
    ] = False,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Go from DL1 subruns to DL3, a detection and a spectrum. A rerun does only what is new."""
    print(gammabridge.night(**_given(locals())))


@app.command()
def watch(
    model: Path,
    folder: Annotated[Path, Argument(metavar="DIR", help="Where the subruns arrive.")],
    out: OutFolder,
    ra: Annotated[float | None, Option(metavar="DEG", help="[between the wobbles]")] = None,
    dec: Annotated[float | None, Option(metavar="DEG", help="[between the wobbles]")] = None,
    radius: Radius = None,
    off_regions: OffRegions = None,
    gammaness: Annotated[float | None, Option(help="The cut. [0.7]")] = None,
    min_intensity_pe: Annotated[float | None, Option(help="[50]")] = None,
    alert_sigma: Annotated[float | None, Option(help="After repeated looks. [5]")] = None,
    bin_seconds: Annotated[float | None, Option(help="Of the light curve. [60]")] = None,
    settle_seconds: Annotated[
        float | None, Option(help="A file must be unchanged for this long. [2]")
    ] = None,
    stop_after_idle: Annotated[
        float | None, Option(metavar="SECONDS", help="[go on until interrupted]")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Start the count anew.")] = False,
) -> None:
    """Keep a running detection of subruns as they arrive. The same command resumes."""
    print(gammabridge.watch(**_given(locals())))


@app.command()
def study(
    name: Annotated[str, Argument(help="paper, label-shift, moonlight, ..., or a YAML file.")],
    out: OutFolder,
    preset: Annotated[
        str | None, Option(help="debug, quick or full. [shipped studies: quick]")
    ] = None,
    source: DataFiles = None,
    target: DataFiles = None,
    test: DataFiles = None,
    workers: Annotated[int | None, Option(help="Trainings at a time. [one for each core]")] = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Train and score scenarios over seeds. The same command resumes a stopped study."""
    print(gammabridge.study(**locals()))
