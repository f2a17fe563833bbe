"""One module a command, with `add_arguments(parser)` and `run(arguments) -> exit status`."""

# The name of each command's module, its usage and its line in --help.
COMMANDS = {
    "report": ("FOLDER... [OPTION...]", "rank any runs and sweeps: report.html, a table, a W&B Report"),
    "resume": ("SWEEP [OVERRIDE...]", "run what is missing, failed or damaged; overrides add grid points"),
    "rerun": ("FOLDER [--out DIR]", "repeat a run or sweep, and compare the results"),
    "sync": ("FOLDER...", "upload offline wandb runs"),
    "evaluate": ("RUN INPUT [--out FILE]", "the metrics of a finished run on new data, as JSON"),
    "export": ("RUN OUT", "write the tokenizer for another library"),
    "tokenize": ("RUN INPUT OUT", "write ids as Parquet shards or a flat file; INPUT may be @train or @test"),
    "bias": ("RUN SCORES", "estimate tokenisation bias from your model's scores"),
    "cache": ("[--clear]", "show or clear the cache"),
}
