//! Guesses from counts of what followed each n-gram in other texts.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, Write},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::{Draft, Drafter, GRADES, Target};
use crate::{Error, RequestId};

const LONGEST: usize = 4;

/// Its tokens, and then `u32::MAX`.
type Gram = [u32; LONGEST];

#[derive(Default)]
struct Table {
    /// The tokens that followed each n-gram, with their counts, most frequent first.
    followers: BTreeMap<Gram, Vec<(u32, u32)>>,
    /// For a table that learns, where each request's reply starts.
    replies: Option<HashMap<RequestId, usize>>,
}

/// A table of n-grams, in the format of llama.cpp's lookup caches. Clones share the table.
#[derive(Clone, Default)]
pub struct StoredNGrams(Arc<Mutex<Table>>);

fn gram(tokens: &[u32]) -> Gram {
    std::array::from_fn(|index| tokens.get(index).copied().unwrap_or(u32::MAX))
}

impl StoredNGrams {
    /// Reads a file's bytes: for each n-gram, four tokens, a count, and that many pairs of a token and its
    /// count, all as little-endian 32-bit numbers. Every token must be below `vocabulary`.
    pub fn read(bytes: &[u8], vocabulary: usize) -> Result<Self, Error> {
        let cut = || Error::Saved("it is cut short, or is no lookup cache".into());
        let (words, []) = bytes.as_chunks::<4>() else { return Err(cut()) };
        let (mut words, mut table) = (words.iter().copied().map(u32::from_le_bytes), Table::default());
        while words.len() > 0 {
            let mut next = || words.next().ok_or_else(cut);
            let gram = [next()?, next()?, next()?, next()?];
            let followers = (0..next()?).map(|_| Ok((next()?, next()?)));
            let mut followers = followers.collect::<Result<Vec<_>, Error>>()?;
            let mut tokens = gram
                .iter()
                .filter(|&&token| token != u32::MAX)
                .chain(followers.iter().map(|(token, _)| token));
            if let Some(token) = tokens.find(|&&token| token as usize >= vocabulary) {
                return Err(Error::Saved(format!(
                    "it has token {token}, and this model has only {vocabulary}"
                )));
            }
            followers.sort_by_key(|&(token, count)| (u32::MAX - count, token));
            table.followers.insert(gram, followers);
        }
        Ok(Self(Arc::new(Mutex::new(table))))
    }

    /// Makes it count the n-grams of every reply that it drafts for.
    pub fn learning(self) -> Self {
        self.table().replies.get_or_insert_default();
        self
    }

    /// Writes what [`read`](Self::read) reads.
    pub fn write(&self, mut file: impl Write) -> io::Result<()> {
        for (gram, followers) in &self.table().followers {
            let pairs = followers.iter().flat_map(|&(token, count)| [token, count]);
            let words = gram.iter().copied().chain([followers.len() as u32]).chain(pairs);
            file.write_all(&words.flat_map(u32::to_le_bytes).collect::<Vec<_>>())?;
        }
        file.flush()
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Table {
    /// The commonest follower of the longest n-gram that ends the text, with its share as a grade.
    fn guess(&self, text: &[u32]) -> Option<(u32, usize)> {
        let mut grams = (text.len().saturating_sub(LONGEST)..text.len()).map(|start| gram(&text[start..]));
        let followers = grams.find_map(|gram| self.followers.get(&gram))?;
        let (&(token, count), total) =
            (followers.first()?, followers.iter().map(|&(_, count)| u64::from(count)));
        // One more in the total keeps a single sighting from passing for a certainty.
        Some((token, (GRADES as u64 * u64::from(count) / (total.sum::<u64>() + 1)) as usize))
    }

    fn count(&mut self, gram: Gram, token: u32) {
        let followers = self.followers.entry(gram).or_default();
        let index = followers.iter().position(|&(other, _)| other == token).unwrap_or_else(|| {
            followers.push((token, 0));
            followers.len() - 1
        });
        let count = (followers[index].1 + 1).min(i32::MAX.cast_unsigned());
        followers[index].1 = count;
        let place = followers[..index].partition_point(|&(_, other)| other >= count);
        followers.swap(place, index);
    }
}

impl Drafter for StoredNGrams {
    fn propose(&mut self, target: &mut Target, draft: &mut Draft) -> Result<(), Error> {
        let mut table = self.table();
        if let Some(replies) = &mut table.replies {
            replies.entry(target.request).or_insert(draft.text().len() - 1);
        }
        while table.guess(draft.text()).is_some_and(|(token, grade)| draft.offer(token, grade)) {}
        Ok(())
    }

    fn priors(&self) -> [f32; GRADES] {
        std::array::from_fn(|grade| 0.05 + 0.07 * grade as f32)
    }

    fn forget(&mut self, request: RequestId, text: &[u32]) {
        let mut table = self.table();
        let Some(start) = table.replies.as_mut().and_then(|replies| replies.remove(&request)) else { return };
        for place in start..text.len() {
            for first in place.saturating_sub(LONGEST)..place {
                table.count(gram(&text[first..place]), text[place]);
            }
        }
    }
}
