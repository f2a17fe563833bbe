# A seeded search in place of the grid. tokexp asks Optuna for the trials, and runs them itself.
_target_: optuna
n_trials: 40
n_jobs: 4  # trials that are asked for at once, so that a launcher can run them side by side
seed: null  # null is the runs' seed
params: null
