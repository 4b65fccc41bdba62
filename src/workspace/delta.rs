//! A binary file as git's instructions for making it from another: copy this range, insert these bytes.

/// A shorter run of equal bytes is not looked for.
const BLOCK: usize = 32;
/// Of the old file's blocks, one is remembered for each value of a hash with this many bits.
const HASH_BITS: u32 = 18;
const LONGEST_INSERT: usize = 0x7f;
const LONGEST_COPY: usize = 0xff_ffff;

/// Both must be smaller than 4 GiB.
pub fn between(old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut blocks = vec![0u32; 1 << HASH_BITS];
    for (number, block) in old.as_chunks().0.iter().enumerate().rev() {
        blocks[hash(block)] = (number * BLOCK) as u32;
    }
    let mut delta = [size(old.len()), size(new.len())].concat();
    // Where the last copy ended, in each.
    let (mut copied, mut written, mut at) = (0, 0, 0);
    while let Some(block) = new[at..].first_chunk() {
        // A database is edited in place.
        let places = [copied + (at - written), blocks[hash(block)] as usize];
        let Some(from) = places.into_iter().find(|from| old.get(*from..from + BLOCK) == Some(block)) else {
            at += 1;
            continue;
        };
        let before = equal(old[..from].iter().rev(), new[written..at].iter().rev());
        let (from, start) = (from - before, at - before);
        let length = equal(old[from..].iter().take(LONGEST_COPY), new[start..].iter());
        insert(&new[written..start], &mut delta);
        // The flags announce four bytes of offset and three of length.
        delta.push(0xff);
        delta.extend((from as u32).to_le_bytes());
        delta.extend(&length.to_le_bytes()[..3]);
        (copied, written, at) = (from + length, start + length, start + length);
    }
    insert(&new[written..], &mut delta);
    delta
}

fn hash(block: &[u8; BLOCK]) -> usize {
    let words = block.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let mixed =
        words.fold(0u64, |sum, word| (sum.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    (mixed >> (u64::BITS - HASH_BITS)) as usize
}

fn equal<'a>(old: impl Iterator<Item = &'a u8>, new: impl Iterator<Item = &'a u8>) -> usize {
    old.zip(new).take_while(|(old, new)| old == new).count()
}

fn insert(bytes: &[u8], delta: &mut Vec<u8>) {
    for piece in bytes.chunks(LONGEST_INSERT) {
        delta.push(piece.len() as u8);
        delta.extend(piece);
    }
}

/// Seven bits at a time, lowest first. The eighth says that more follow.
fn size(number: usize) -> Vec<u8> {
    let rests = std::iter::successors(Some(number), |rest| Some(rest >> 7).filter(|rest| *rest > 0));
    rests.map(|rest| (rest & 0x7f) as u8 | if rest > 0x7f { 0x80 } else { 0 }).collect()
}
