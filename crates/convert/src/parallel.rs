//! Work on every core, with results in order and in bounded memory.

use std::{num::NonZero, sync::mpsc, thread};

use crate::Error;

/// The results that a worker may be ahead by.
const AHEAD: usize = 4;

/// Makes each item on some thread, and gives the results to `take` on this one. The first error, in
/// the items' order, stops everything. By default there is a thread for each core.
pub fn in_order<I: Sync, T: Send>(
    threads: Option<NonZero<usize>>,
    items: &[I],
    make: impl Fn(&I) -> Result<T, Error> + Sync,
    mut take: impl FnMut(T) -> Result<(), Error>,
) -> Result<(), Error> {
    let workers =
        threads.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZero::get).min(items.len());
    thread::scope(|scope| {
        // Dropping a queue, as any return does, ends its worker.
        let mut queues = Vec::new();
        for first in 0..workers {
            let (sender, queue) = mpsc::sync_channel(AHEAD);
            let mut results = items.iter().skip(first).step_by(workers).map(&make);
            let work = move || results.all(|result| sender.send(result).is_ok());
            thread::Builder::new().spawn_scoped(scope, work).map_err(Error::Thread)?;
            queues.push(queue);
        }
        queues
            .iter()
            .cycle()
            .take(items.len())
            .flat_map(mpsc::Receiver::recv)
            .try_for_each(|result| take(result?))
    })
}
