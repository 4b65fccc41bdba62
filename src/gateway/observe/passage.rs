//! Knows a text again, however it was wrapped, quoted or numbered on its way to the model.

const PIECE_LENGTH: usize = 24;
const MOST_PIECES: usize = 32;

pub struct Passage {
    /// Pieces from all over the text, and whether each has been seen.
    pieces: Vec<(String, bool)>,
}

impl Passage {
    pub fn new(text: &str) -> Self {
        let lines: Vec<Vec<char>> = text.lines().map(|line| letters(line).chars().collect()).collect();
        let mut pieces: Vec<String> =
            lines.iter().flat_map(|line| line.chunks(PIECE_LENGTH)).map(String::from_iter).collect();
        // A few letters occur anywhere.
        let longest = pieces.iter().map(String::len).max().unwrap_or(0);
        pieces.retain(|piece| piece.len() * 2 >= longest.min(PIECE_LENGTH));
        let step = pieces.len().div_ceil(MOST_PIECES).max(1);
        Self { pieces: pieces.into_iter().step_by(step).map(|piece| (piece, false)).collect() }
    }

    pub fn look_in(&mut self, text: &str) {
        if !self.was_seen() {
            let text = letters(text);
            self.pieces.iter_mut().for_each(|(piece, seen)| *seen |= text.contains(piece.as_str()));
        }
    }

    /// Half will do: tools shorten long files.
    pub fn was_seen(&self) -> bool {
        self.pieces.iter().filter(|(_, seen)| *seen).count() * 2 >= self.pieces.len()
    }

    pub fn is_in(&self, text: &str) -> bool {
        let text = letters(text);
        self.pieces.iter().filter(|(piece, _)| text.contains(piece.as_str())).count() * 2 >= self.pieces.len()
    }
}

fn letters(text: &str) -> String {
    text.chars().filter(|letter| letter.is_alphanumeric()).collect()
}
