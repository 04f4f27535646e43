import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bayesanova.linalg.threads import blas_threads_for


def counts():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


def test_small_work_runs_on_one_thread_and_the_setting_comes_back():
    first, second = blas_threads_for(10), blas_threads_for(10)
    with blas_threads_for():  # loads SciPy's library
        pass
    with threadpool_limits(2, "blas"):
        before = counts()
        if not before:
            pytest.skip("this BLAS has no thread setting")
        with blas_threads_for(5000):
            assert counts() == before
        # Two threads of a program need not leave in the order in which they came.
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert counts() == {1}
        second.__exit__(None, None, None)
        assert counts() == before
