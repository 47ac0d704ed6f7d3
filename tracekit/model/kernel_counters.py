"""What Nsight Compute measured of one launch, in the terms that diagnosis reasons in."""

from msgspec import Struct


class KernelCounters(Struct, frozen=True):
    """Each field is a column of a recording's `counters`, and None where the report lacks it. Shares are 0 to 1."""

    # How busy each unit was, as a share of its peak over the whole launch and over all its instances.
    dram: float | None = None
    l2: float | None = None
    l1: float | None = None
    issue: float | None = None
    fma: float | None = None
    alu: float | None = None
    fp64: float | None = None
    special_function: float | None = None
    tensor: float | None = None
    sm: float | None = None  # Whichever part of the SM was busiest.
    atomic: float | None = None
    hottest_atomic: float | None = None  # In the busiest slice of L2.

    achieved_occupancy: float | None = None
    mean_active: float | None = None  # The share of the launch for which an SM had a block, on average.
    longest_active: float | None = None  # The same, of the SM that had one for longest.
    cycles: float | None = None  # Of one SM.

    global_sectors: float | None = None  # Those that reached L1, like the next two. A sector is 32 bytes.
    atomic_sectors: float | None = None
    local_sectors: float | None = None
    requested_sectors: float | None = None  # By the instructions' addresses, atomics included.
    excess_sectors: float | None = None  # Beyond what the same bytes would take side by side.
    shared_wavefronts: float | None = None  # A wavefront takes shared memory one cycle.
    excess_wavefronts: float | None = None
    atomic_wavefronts: float | None = None

    active_threads: float | None = None  # Of a warp's 32, for the average instruction.
    working_threads: float | None = None  # The same, without those that a predicate switched off.
    memory_stall: float | None = None  # The share of its life for which a warp waits for loads.
    barrier_stall: float | None = None


class SourceLines(Struct, frozen=True):
    """Where a kernel does most of each thing, as `file:line`. Only an .ncu-rep of code with line info has them."""

    kernel_line: str | None = None
    uncoalesced_line: str | None = None
    bank_conflicts_line: str | None = None
    spills_line: str | None = None
    fp64_line: str | None = None
    divergence_line: str | None = None
    atomics_line: str | None = None
    special_function_line: str | None = None
    latency_line: str | None = None
