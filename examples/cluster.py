"""A BIDS folder on two dask workers. Any other dask cluster, such as a SLURMCluster, works the same way."""

import subprocess

from distributed import LocalCluster

if __name__ == "__main__":
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        subprocess.run(["eda", "bfc", "bids", "-o", "clustered", "--scheduler", cluster.scheduler_address], check=True)
