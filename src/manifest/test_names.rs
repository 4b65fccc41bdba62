//! A check's `goals` or `guards`. A benchmark names half a million tests, each much like the one before.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// UTF-8 never holds this byte.
const END: u8 = 0xff;

/// For each name: how many bytes it starts with as the one before does, its further bytes, and [`END`].
#[derive(Clone, PartialEq)]
pub struct TestNames(Arc<[u8]>);

impl TestNames {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = String> {
        let records = self.0.split(|byte| *byte == END).filter_map(<[u8]>::split_first);
        records.scan(Vec::new(), |name, (shared, further)| {
            name.truncate(usize::from(*shared));
            name.extend(further);
            Some(String::from_utf8_lossy(name).into_owned())
        })
    }

    pub fn to_vec(&self) -> Vec<String> {
        self.iter().collect()
    }
}

impl<'a> FromIterator<&'a str> for TestNames {
    fn from_iter<I: IntoIterator<Item = &'a str>>(names: I) -> Self {
        let (mut bytes, mut before) = (Vec::new(), "");
        for name in names {
            let pairs = name.bytes().zip(before.bytes()).take(usize::from(END - 1));
            let shared = pairs.take_while(|(one, other)| one == other).count();
            bytes.push(shared as u8);
            bytes.extend(&name.as_bytes()[shared..]);
            bytes.push(END);
            before = name;
        }
        Self(bytes.into())
    }
}

impl fmt::Debug for TestNames {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

impl Serialize for TestNames {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for TestNames {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Vec::<String>::deserialize(deserializer)?.iter().map(String::as_str).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_come_back_as_they_went_in() {
        let (long, longer) = ("a".repeat(300), "a".repeat(301));
        let names = ["t.py::한", "t.py::합", "t.py", "t.py", "", &long, &longer, "b"];
        assert_eq!(names.into_iter().collect::<TestNames>().to_vec(), names);
    }
}
