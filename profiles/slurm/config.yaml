# snakemake --profile profiles/slurm large
# Each rule declares its memory and time limit. Add your site's account and partition below.
executor: slurm
jobs: 200
latency-wait: 60
# slurm-status-command: squeue  # where the cluster has no accounting
# default-resources:
#   slurm_account: my-account
#   slurm_partition: my-partition
