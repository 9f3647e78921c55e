# The peak is in a spawn pool worker, which the pool then ends with SIGTERM.
import multiprocessing


def work(size):
    return len(bytes(size))


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        assert pool.map(work, [1000, 64 << 20, 1000]) == [1000, 64 << 20, 1000]
    print("py_pool_spawn ok", flush=True)
