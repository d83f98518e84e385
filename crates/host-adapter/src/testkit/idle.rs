//! Waiting until nothing can move.

use std::time::Duration;

use tokio::{
    runtime::{Handle, RuntimeFlavor},
    time,
};

use super::Harness;

impl Harness {
    /// Completes once no task can go on without the clock, a stalled disk or the test itself. That
    /// covers the ledger's actors and every task that the test has spawned. It takes no real time.
    ///
    /// Only a runtime with one thread, such as `#[tokio::test]`'s, can tell. On any other this
    /// waits until all that the ledger has taken is on disk, or has failed.
    pub async fn idle(&self) {
        if Handle::current().runtime_flavor() != RuntimeFlavor::CurrentThread {
            return drop(self.flow.flush().await);
        }
        let _pause = Pause::begin();
        // Paused time moves only when every task waits.
        time::sleep(Duration::from_millis(1)).await;
    }

    /// Runs `future` until it is done, or until nothing can move.
    pub(super) async fn until_idle<F: Future + Unpin>(&self, mut future: F) -> Option<F::Output> {
        assert_eq!(
            Handle::current().runtime_flavor(),
            RuntimeFlavor::CurrentThread,
            "only a runtime with one thread, such as `#[tokio::test]`'s, can tell that a future waits"
        );
        tokio::select! {
            biased;
            output = &mut future => Some(output),
            () = self.idle() => None,
        }
    }
}

/// Keeps tokio's time paused, for a test that has not paused it itself.
struct Pause;

impl Pause {
    fn begin() -> Option<Self> {
        let (before, real) = (time::Instant::now(), std::time::Instant::now());
        while real.elapsed().is_zero() {
            std::hint::spin_loop();
        }
        let is_running = time::Instant::now() > before;
        is_running.then(time::pause).map(|()| Self)
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        // A task that is dropped with its runtime has no clock left to resume.
        if Handle::try_current().is_ok() {
            time::resume();
        }
    }
}
