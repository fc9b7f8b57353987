"""Simulated GPU memory that detects out-of-bounds, misaligned, uninitialised and racy accesses."""

import numpy as np

BASE_ADDRESS = 0x7F00_0000_0000  # An address truncated to 32 bits is out of range.
SHARED_WORD_COUNT = 1 << 22  # The first words are the blocks' shared memory.
_TOTAL_WORD_COUNT = 1 << 26
_GUARD_WORD_COUNT = 64  # Words between allocations.
FREE, UNWRITTEN, WRITTEN, ATOMICALLY_WRITTEN = range(4)  # The states of a word.


class SimulatorFault(AssertionError):
    """Undefined behaviour, which a real GPU might not report."""


class SimulatedDeviceMemory:
    def __init__(self):
        self.words = np.zeros(_TOTAL_WORD_COUNT, np.uint32)
        self.word_states = np.zeros(_TOTAL_WORD_COUNT, np.uint8)
        # A stamp is thread id << 32 | block barriers passed << 16 | warp barriers passed.
        self._write_stamps, self._read_stamps = np.zeros((2, _TOTAL_WORD_COUNT), np.int64)
        self.allocation_sizes = {}
        self._next_free_word = SHARED_WORD_COUNT + _GUARD_WORD_COUNT
        self._first_thread_id, self._next_thread_id, self._threads_per_block = 1, 1, 1

    def allocate_buffer(self, byte_count):
        first_word, word_count = self._next_free_word, -(-byte_count // 4)
        self.word_states[first_word : first_word + word_count] = UNWRITTEN
        self._next_free_word += (word_count // _GUARD_WORD_COUNT + 2) * _GUARD_WORD_COUNT
        assert self._next_free_word < _TOTAL_WORD_COUNT, "The address space is exhausted."
        self.allocation_sizes[BASE_ADDRESS + 4 * first_word] = byte_count
        return BASE_ADDRESS + 4 * first_word

    def free_buffer(self, address):
        self.word_states[self.get_word_slice(address, self.allocation_sizes.pop(address))] = FREE

    def get_word_slice(self, address, byte_count, min_state=UNWRITTEN):
        """Return the word range of a host copy. Each word must have at least `min_state`."""
        word_slice = slice(
            (address - BASE_ADDRESS) // 4, -(-(address - BASE_ADDRESS + byte_count) // 4)
        )
        if (
            address % 4
            or word_slice.start < SHARED_WORD_COUNT
            or (self.word_states[word_slice] < min_state).any()
        ):
            raise SimulatorFault(
                f"A copy of {byte_count} bytes at {address:#x} is misaligned, "
                "unallocated or uninitialised."
            )
        return word_slice

    def begin_launch(self, block_count, threads_per_block, shared_word_count):
        """Reset shared memory. Return each thread's initial stamp and shared base address."""
        self._first_thread_id, self._threads_per_block = self._next_thread_id, threads_per_block
        self._next_thread_id += block_count * threads_per_block
        stride = (
            (shared_word_count // _GUARD_WORD_COUNT + 2) * _GUARD_WORD_COUNT
            if shared_word_count
            else 0
        )
        assert block_count * stride <= SHARED_WORD_COUNT
        shared_states = self.word_states[: block_count * stride].reshape(block_count, stride)
        shared_states[:] = FREE
        shared_states[:, :shared_word_count] = UNWRITTEN
        thread_indices = np.arange(block_count * threads_per_block)
        shared_addresses = BASE_ADDRESS + 4 * stride * (thread_indices // threads_per_block)
        return (thread_indices + self._first_thread_id) << 32, shared_addresses

    def _get_word_indices(self, addresses, byte_count, min_state):
        offsets = addresses - BASE_ADDRESS
        if (offsets & (byte_count - 1)).any():
            raise SimulatorFault(f"A {byte_count}-byte access is misaligned.")
        if offsets.min() < 0 or offsets.max() + byte_count > 4 * _TOTAL_WORD_COUNT:
            raise SimulatorFault("An address outside device memory.")
        word_indices = (offsets >> 2) + np.arange(max(byte_count // 4, 1))[:, None]
        if (lowest_state := self.word_states[word_indices].min()) < min_state:
            raise SimulatorFault(
                "An access out of bounds." if lowest_state == FREE else "An uninitialised read."
            )
        return word_indices

    def _check_data_race(self, previous_stamps, access_stamps, hazard_description):
        """Raise unless a common barrier separates this access from other threads' accesses."""
        previous_threads = (previous_stamps >> 32) - self._first_thread_id
        current_threads = (access_stamps >> 32) - self._first_thread_id
        is_race = (previous_threads >= 0) & (previous_threads != current_threads)
        if not is_race.any():
            return
        same_block = (
            previous_threads // self._threads_per_block
            == current_threads // self._threads_per_block
        )
        is_race &= ~(same_block & (previous_stamps >> 16 & 0xFFFF < access_stamps >> 16 & 0xFFFF))
        is_race &= ~(
            (previous_threads >> 5 == current_threads >> 5)
            & (previous_stamps & 0xFFFF < access_stamps & 0xFFFF)
        )
        if is_race.any():
            raise SimulatorFault(f"A data race: {hazard_description}.")

    def load_words(self, addresses, byte_count, access_stamps):
        """Load words of shape (byte_count / 4, threads). A single byte is zero-extended."""
        word_indices = self._get_word_indices(addresses, byte_count, WRITTEN)
        self._check_data_race(
            self._write_stamps[word_indices], access_stamps, "a read after a write"
        )
        self._read_stamps[word_indices] = access_stamps
        words = self.words[word_indices]
        return words if byte_count > 1 else (words >> (8 * (addresses & 3)).astype(np.uint32)) & 255

    def store_words(self, addresses, words, access_stamps):
        word_indices = self._get_word_indices(addresses, 4 * len(words), UNWRITTEN)
        self._check_data_race(
            self._write_stamps[word_indices], access_stamps, "a write after a write"
        )
        self._check_data_race(
            self._read_stamps[word_indices], access_stamps, "a write after a read"
        )
        self.words[word_indices] = words
        self.word_states[word_indices] = WRITTEN
        self._write_stamps[word_indices] = access_stamps
        self._check_data_race(self._write_stamps[word_indices], access_stamps, "two writes at once")

    def add_atomically(self, addresses, addends, access_stamps, rng):
        """Add atomically, in a random thread order. Return the value that each thread read."""
        word_indices = self._get_word_indices(addresses, addends.itemsize, WRITTEN)
        non_atomic_stamps = np.where(
            self.word_states[word_indices] == ATOMICALLY_WRITTEN,
            0,
            self._write_stamps[word_indices],
        )
        self._check_data_race(non_atomic_stamps, access_stamps, "an atomic addition after a write")
        self._check_data_race(
            self._read_stamps[word_indices], access_stamps, "an atomic addition after a read"
        )
        self.word_states[word_indices] = ATOMICALLY_WRITTEN
        self._write_stamps[word_indices] = access_stamps
        values, indices = self.words.view(addends.dtype), word_indices[0] // len(word_indices)
        order = np.lexsort((rng.random(len(indices)), indices))
        indices, addends = indices[order], addends[order]
        prefix_sums = np.cumsum(addends, dtype=addends.dtype) - addends
        previous_values = np.empty_like(addends)
        previous_values[order] = (
            values[indices] + prefix_sums - prefix_sums[np.searchsorted(indices, indices)]
        )
        np.add.at(values, indices, addends)
        return previous_values
