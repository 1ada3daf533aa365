"""The facts that formup gathers. They go by the names of Salt's grains, which G@ users know."""

GATHERED = frozenset(
    {
        "cpuarch",
        "host",
        "ipv4",
        "ipv6",
        "kernel",
        "kernelrelease",
        "mem_total",
        "num_cpus",
        "os",
        "os_family",
        "oscodename",
        "osrelease",
    }
)
