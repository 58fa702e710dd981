//! An optional value for shared memory, where `Option` is unsuitable because the compiler may change its layout.

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub enum COption<T> {
    #[default]
    None,
    Some(T),
}

impl<T> COption<T> {
    pub fn as_ref(&self) -> Option<&T> {
        if let Self::Some(value) = self { Some(value) } else { None }
    }
}

impl<T: Copy> COption<T> {
    pub fn get(&self) -> Option<T> {
        self.as_ref().copied()
    }

    /// Stores `value` and returns the previous one.
    pub fn replace(&mut self, value: Option<T>) -> Option<T> {
        std::mem::replace(self, value.map_or(Self::None, Self::Some)).get()
    }
}
