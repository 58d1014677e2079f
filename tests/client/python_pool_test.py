"""Pools, and the Executor on them, against real daemons."""

import asyncio
import concurrent.futures as futures
import signal
import subprocess
import sys
import unittest
from contextlib import contextmanager

import berth
from berth import Command, Resources, Settings
from harness import BIN, PATIENCE, SMALL, Gate, OnCluster, eventually, must

ONE_GPU = Resources(gpu=1)
QUARTER = Resources(gpu=0.25, cpu=0.25)


class Pools(OnCluster):
    def test_executors_stay_held_between_feeds_and_across_a_kill(self):
        with self.client.open_pool(QUARTER, executors=2, executor_resources=ONE_GPU) as pool:
            self.assertEqual(pool.wait(pool.feed(["true"])).state, "succeeded")
            rival = self.client.submit(["true"], ONE_GPU)
            self.cluster.restart()
            self.assertEqual((self.free_gpus(), self.client.show(pool.id).executors), (0, 2))
            task = pool.wait(pool.feed(Command(["printenv", "OWN"], {"OWN": "mine"})))
            self.assertEqual(pool.logs(task).stdout, b"mine\n")
            self.assertEqual(self.client.show(rival).state, "pending")
        self.assertEqual(self.client.wait(pool.id).state, "succeeded")
        self.assertEqual(self.client.wait(rival).state, "succeeded")
        kinds = [event.kind for event in self.client.events(pool.id)]
        self.assertEqual(kinds.count("executor_added"), 2)
        self.assertEqual(kinds[-4:], ["closed", "executor_removed", "executor_removed", "ended"])

    def test_commands_that_wait_outlast_a_kill_and_the_close(self):
        gate = Gate(self.cluster)
        with self.client.open_pool() as pool:
            pool.feed_many([gate.command, *(["echo", n] for n in range(1, 6))])
        self.assertRaisesRegex(berth.Invalid, "closed", pool.feed, ["true"])
        self.cluster.restart()
        gate.open()
        again = self.client.attach_pool(pool.id)
        output = [again.logs(task).stdout for task in again.as_completed(PATIENCE)]
        self.assertEqual(output, [b"", b"1\n", b"2\n", b"3\n", b"4\n", b"5\n"])

    def test_a_failure_spares_the_other_tasks_and_decides_the_outcome(self):
        with self.client.open_pool(SMALL, executors=0) as pool:
            self.assertEqual(pool.wait(pool.feed(["sh", "-c", "exit 7"])).exit_code, 7)
            self.assertEqual(pool.wait(pool.feed(["/no/such/program"])).exit_code, 127)
            self.assertEqual(pool.wait(pool.feed(["true"])).exit_code, 0)
            self.assertIsNone(self.client.show(pool.id).exit_code)
            self.assertRaises(berth.NotFound, pool.wait, 3)
        ended = self.client.wait(pool.id)
        self.assertEqual((ended.state, ended.exit_code), ("failed", 7))

    def test_cancel_ends_the_tasks_that_never_began_too(self):
        pool = self.client.open_pool(executor_resources=ONE_GPU)
        pool.feed_many(3 * [Gate(self.cluster).command])
        self.await_event(pool.id, "task_started")
        self.assertRaises(berth.TimedOut, pool.wait, 2, 0)
        with futures.ThreadPoolExecutor() as threads:
            waits = threads.map(pool.wait, range(3), timeout=PATIENCE)
            self.client.cancel(pool.id)
            ends = [(task.state, task.attempt) for task in waits]
        self.assertEqual(ends, [("cancelled", 1), ("cancelled", 0), ("cancelled", 0)])
        self.assertEqual(self.free_gpus(), 2)

    def test_an_idle_pool_closes_and_a_busy_one_does_not(self):
        gate = Gate(self.cluster)
        busy = self.client.open_pool(executor_resources=ONE_GPU, idle_limit=1)
        busy.feed(gate.command)
        self.await_event(busy.id, "task_started")
        idle = self.client.open_pool(executor_resources=ONE_GPU, idle_limit=1)
        self.assertIn("nothing to run for 1s", self.await_event(idle.id, "closed").reason)
        self.assertEqual(self.client.wait(idle.id).state, "succeeded")
        self.assertEqual((self.client.show(busy.id).open, self.free_gpus()), (True, 1))

    def test_a_key_counts_within_one_pool(self):
        first = self.client.open_pool(SMALL, key="k")
        second = self.client.open_pool(SMALL)
        indices = [pool.feed(["true"], key="k") for pool in (first, second, first)]
        self.assertEqual(indices, [0, 0, 0])
        self.assertEqual([self.client.show(pool.id).task_count for pool in (first, second)], [1, 1])
        self.assertEqual(self.client.open_pool(SMALL, key="k").id, first.id)

    def test_the_cli_makes_sense_of_a_pool(self):
        pool = self.client.open_pool(QUARTER, executor_resources=ONE_GPU)
        self.assertIn("open for tasks", self.cluster.berth("show", pool.id))
        self.assertEqual(self.cluster.berth("logs", pool.id), "")
        for word in ("one", "two"):
            pool.wait(pool.feed(["echo", word]))
        self.assertRegex(self.cluster.berth("jobs"), r"pool .* running .* 2 succeeded")
        self.assertIn("echo two", self.cluster.berth("show", pool.id))
        self.assertEqual(self.cluster.berth("logs", pool.id), "one\ntwo\n")


class Executors(OnCluster):
    @contextmanager
    def executor(self, *arguments, **options):
        """A test that fails does not wait for commands whose gates stay shut."""
        with berth.Executor(*arguments, **{"client": self.client, **options}) as executor:
            try:
                yield executor
            except BaseException:
                executor.terminate(kill=True)
                raise

    def test_it_works_with_map_as_completed_wait_and_asyncio(self):
        async def through_asyncio():
            return await asyncio.get_running_loop().run_in_executor(executor, ["echo"], "awaited")

        with self.executor(QUARTER, executors=2, executor_resources=ONE_GPU) as executor:
            self.assertIsInstance(executor, futures.Executor)
            results = executor.map(["echo"], range(50), range(50, 100))
            self.assertEqual(
                [r.stdout for r in results], [b"%d %d\n" % (n, n + 50) for n in range(50)]
            )
            gate = Gate(self.cluster)
            slow, quick = executor.submit(gate.command), executor.submit(["true"])
            self.assertIs(next(futures.as_completed([slow, quick], PATIENCE)), quick)
            self.assertEqual(futures.wait([slow, quick], 0).not_done, {slow})
            self.assertEqual(asyncio.run(through_asyncio()).stdout, b"awaited\n")
            gate.open()
        self.assertEqual((slow.result(0).exit_code, self.free_gpus()), (0, 2))
        self.assertRaisesRegex(RuntimeError, "after shutdown", executor.submit, ["true"])

    def test_a_failing_or_wrong_command_fails_only_its_own_future(self):
        with self.executor(SMALL, Settings(retries=1)) as executor:
            failing, wrong, good = [
                executor.submit(command)
                for command in (["sh", "-c", "echo $BERTH_ATTEMPT >&2; exit 4"], ["a\0b"], ["true"])
            ]
        self.assertIsInstance(failing.exception(), berth.TaskFailed)
        self.assertIn("exited with code 4", str(failing.exception()))
        self.assertEqual(failing.exception().result.stderr, b"2\n")
        self.assertIsInstance(wrong.exception(), berth.Invalid)
        self.assertEqual(good.result().exit_code, 0)
        with self.executor(check=False) as executor:
            mistyped = executor.submit(Command(["true"], {"SEED": 1}))
            self.assertIsInstance(mistyped.exception(PATIENCE), berth.Invalid)
            self.assertEqual(executor.submit(["false"]).result().exit_code, 1)

    def test_each_command_runs_once_across_kills(self):
        tally = self.cluster.dir / "tally"
        with self.executor(SMALL, executor_resources=Resources(cpu=1)) as executor:
            command = ["sh", "-c", f"echo $0 | tee -a {tally}"]
            for n, result in enumerate(executor.map(command, range(80), timeout=PATIENCE)):
                self.assertEqual(int(result.stdout), n)
                if n in (5, 30):
                    self.cluster.restart("scheduler" if n == 5 else "node-1")
        self.assertEqual(sorted(map(int, tally.read_text().split())), list(range(80)))

    def test_a_future_that_waits_here_can_be_cancelled(self):
        gate = Gate(self.cluster)
        with self.executor(prefetch=1) as executor:
            running, fed, waiting = [executor.submit(gate.command) for _ in range(3)]
            eventually("the second is fed", fed.running)
            self.assertEqual([f.cancel() for f in (running, fed, waiting)], [False, False, True])
            gate.open()
        self.assertEqual(self.client.show(executor.job).task_count, 2)

    def test_a_cancel_from_outside_ends_every_future(self):
        with self.executor(prefetch=1) as executor:
            submitted = [executor.submit(Gate(self.cluster).command) for _ in range(4)]
            eventually("two are fed", lambda: self.client.show(executor.job).task_count == 2)
            self.cluster.berth("cancel", executor.job)
        errors = [type(future.exception(0)) for future in submitted]
        self.assertEqual(errors, 2 * [berth.TaskFailed] + 2 * [futures.BrokenExecutor])
        self.assertRaisesRegex(futures.BrokenExecutor, "cancelled", executor.submit, ["true"])

    def test_a_scheduler_that_stays_away_ends_every_future(self):
        client = berth.Client(self.cluster.address, patience=0)
        with self.executor(client=client, prefetch=1) as executor:
            submitted = [executor.submit(Gate(self.cluster).command) for _ in range(4)]
            self.await_event(executor.job, "task_started")
            self.cluster.kill()
        for future in submitted:
            self.assertIsInstance(future.exception(0), futures.BrokenExecutor)

    def test_it_gives_its_gpu_up_while_idle_and_takes_one_again(self):
        with self.executor(executor_resources=ONE_GPU, idle_limit=0.5) as executor:
            first = executor.job
            self.client.wait(first, PATIENCE)
            self.assertEqual(self.free_gpus(), 2)
            self.assertNotEqual(executor.submit(["true"]).result(PATIENCE).job, first)

    def test_a_program_finishes_its_work_at_exit_and_stops_it_at_ctrl_c(self):
        done = self.cluster.dir / "done"
        program = f"import berth; berth.Executor().submit(['touch', '{done}'])"
        must(sys.executable, "-c", program, env=self.cluster.env)
        self.assertTrue(done.exists())

        program = (
            "import berth, signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
            "with berth.Executor() as e: e.submit(['sleep', 600]); print(e.job, flush=True)"
        )
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(
            [sys.executable, "-c", program], env=self.cluster.env, **pipes
        ) as user:
            job = int(user.stdout.readline())
            self.await_event(job, "task_started")
            user.send_signal(signal.SIGINT)
            self.assertEqual(user.wait(PATIENCE), -signal.SIGINT)
        self.assertEqual(self.client.show(job).state, "cancelled")


class Restored(OnCluster):
    def test_followers_go_on_and_a_forgotten_task_is_lost(self):
        gate = Gate(self.cluster)
        pool = self.client.open_pool(SMALL, executor_resources=Resources(cpu=0.25))
        pool.feed(gate.command)
        self.await_event(pool.id, "task_started")
        self.cluster.berth("backup", self.cluster.dir / "backup")
        forgotten = pool.feed(["true"])
        self.cluster.berth("hold", pool.id)
        seen = self.await_event(pool.id, "held").sequence

        self.cluster.kill()
        restore = ["repair", "scheduler", "--restore", "backup", "--yes"]
        must(BIN / "recover-inspect", *restore, cwd=self.cluster.dir)
        self.cluster.up()
        gate.open()
        later = list(self.client.events(pool.id, after=seen, timeout=PATIENCE))
        self.assertGreater(later[0].sequence, 2**32)
        self.assertEqual(later[-1].kind, "ended")
        self.assertEqual([pool.wait(0).state, pool.wait(forgotten).state], ["succeeded", "lost"])


if __name__ == "__main__":
    unittest.main()
