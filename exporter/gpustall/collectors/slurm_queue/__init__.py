"""Why Slurm jobs are pending, and how many nodes would start them."""
