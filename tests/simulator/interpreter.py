"""A PTX interpreter that executes all threads of a grid as NumPy vectors.

Each thread has its own program counter. The threads at the lowest one execute together, but none
passes a barrier, a vote or a shuffle before its whole block or warp reaches that instruction.
"""

import re
from dataclasses import dataclass, field

import numpy as np

from .arithmetic import PTX_TYPES, decode_opcode
from .memory import SimulatorFault

_WARP_SIZE = 32
_SPECIAL_REGISTER_PATTERN = re.compile(r"%(n?tid|n?ctaid|laneid)")


@dataclass
class _BasicBlock:
    """A sequence of instructions with one entry and one exit."""

    sync_thread_count: int = 1  # Number of threads that must arrive before any continues.
    instructions: list = field(default_factory=list)
    input_registers: set = field(default_factory=set)
    output_registers: set = field(default_factory=set)
    branch_predicate: str | None = None
    branch_target: str | None = None


class PtxProgram:
    def __init__(self, ptx):
        self.name = re.search(r"\.entry (\w+)", ptx)[1]
        self.parameters = re.findall(r"\.param \.(\w+) (?:\.ptr \.align \d+ )?(\w+)", ptx)
        self.threads_per_block = int(re.search(r"\.maxntid (\d+)", ptx)[1])
        self._shared_symbol_offsets, self._shared_memory_bytes = {}, 0
        for name, size in re.findall(r"\.shared \.align 16 \.b8 (\w+)\[(\d+)\]", ptx):
            self._shared_symbol_offsets[name] = self._shared_memory_bytes
            self._shared_memory_bytes += int(size)
        self._basic_blocks, self._label_indices = [_BasicBlock()], {}
        body = re.sub(r"//.*", "", ptx[ptx.index("{", ptx.index(".maxntid")) :])
        for statement in re.sub(r"(\$\w+:)", r"\1;", body).split(";"):
            statement = statement.strip().lstrip("{} \t\n")
            if statement and not statement.startswith("."):
                self._parse_statement(statement)
        self._label_indices["ret"] = len(self._basic_blocks)
        live_registers = set().union(*(block.input_registers for block in self._basic_blocks))
        for basic_block in self._basic_blocks:
            basic_block.output_registers &= live_registers

    def _parse_statement(self, statement):
        if statement.endswith(":"):
            self._label_indices[statement[:-1]] = len(self._basic_blocks)
            self._basic_blocks.append(_BasicBlock())
            return
        guard, opcode, operand_text = re.fullmatch(
            r"(?s)(?:@(\S+)\s+)?(\S+)\s*(.*)", statement
        ).groups()
        operands = re.findall(r"\{[^}]*\}|[^,\s]+", operand_text)
        opcode_parts, basic_block = opcode.split("."), self._basic_blocks[-1]
        if opcode_parts[0] in ("bra", "ret"):
            basic_block.branch_predicate = guard
            basic_block.branch_target = operands[0] if operands else "ret"
            if guard:
                self._make_operand_reader(guard.lstrip("!"), np.bool_)
            self._basic_blocks.append(_BasicBlock())
            return
        assert not guard, statement
        if opcode == "mov.b64" and operands[0].startswith("{"):  # Unpack to 32-bit halves.
            low, high = operands[0].strip("{}").split(", ")
            self._parse_statement(f"cvt.u32.u64 {low}, {operands[1]}")
            self._parse_statement(f"shr.u64 %rd_high, {operands[1]}, 32")
            self._parse_statement(f"cvt.u32.u64 {high}, %rd_high")
            return
        if opcode == "mov.b64" and operands[1].startswith("{"):  # Pack 32-bit halves.
            low, high = operands[1].strip("{}").split(", ")
            self._parse_statement(f"cvt.u64.u32 %rd_low, {low}")
            self._parse_statement(f"cvt.u64.u32 %rd_high, {high}")
            self._parse_statement("shl.b64 %rd_high, %rd_high, 32")
            self._parse_statement(f"or.b64 {operands[0]}, %rd_high, %rd_low")
            return
        sync_thread_count = {"bar.sync": self.threads_per_block}.get(
            opcode, _WARP_SIZE if "sync" in opcode_parts else 1
        )
        if sync_thread_count > basic_block.sync_thread_count:
            self._basic_blocks.append(basic_block := _BasicBlock(sync_thread_count))
        compile_instruction = getattr(self, f"_compile_{opcode_parts[0]}", None)
        basic_block.instructions.append(
            compile_instruction(opcode_parts, *operands)
            if compile_instruction
            else self._compile_arithmetic(opcode, *operands)
        )

    def _make_operand_reader(self, operand, dtype):
        """Return a function that maps the active threads to the values of `operand`."""
        if operand in self._shared_symbol_offsets or re.match(r"-?\d", operand):
            if operand.startswith("0f"):
                number = int(operand[2:], 16)
            else:
                number = (
                    self._shared_symbol_offsets[operand]
                    if operand in self._shared_symbol_offsets
                    else int(operand, 0)
                )
            bits = np.array([number % 2**64], np.uint64)
            size = np.dtype(dtype).itemsize
            value = bits != 0 if dtype == np.bool_ else bits.astype(f"u{size}").view(dtype)
            return lambda threads: value
        if operand not in self._basic_blocks[-1].output_registers:
            self._basic_blocks[-1].input_registers.add(operand)
        if operand.startswith("%rd") and np.dtype(dtype).itemsize < 8:  # Truncate to the low bits.
            return lambda threads: threads.registers[operand].astype(dtype)
        return lambda threads: threads.registers[operand].view(dtype)

    def _make_register_writer(self, name, compute):
        self._basic_blocks[-1].output_registers.add(name)

        def execute_instruction(threads):
            threads.registers[name] = compute(threads)

        return execute_instruction

    def _compile_arithmetic(self, opcode, result, *operands):
        function, dtypes = decode_opcode(opcode)
        dtypes = dtypes + dtypes[-1:] * len(operands)
        sources = [self._make_operand_reader(*pair) for pair in zip(operands, dtypes, strict=False)]
        return self._make_register_writer(
            result, lambda threads: function(*[source(threads) for source in sources])
        )

    def _make_address_reader(self, state_space, operand):
        name, _, offset = operand[1:-1].partition("+")
        base, offset = self._make_operand_reader(name, np.int64), int(offset or 0)
        # Without a state space the access is generic: global, as cvta.shared is not implemented.
        assert state_space in ("global", "shared", "u64", "s32", "u32"), state_space
        if state_space == "shared":
            return lambda threads: base(threads) + offset + threads.shared_base_addresses
        return lambda threads: threads.broadcast_to_threads(base(threads) + offset)

    def _compile_ld(self, opcode_parts, results, address_operand):
        names, ptx_type = results.strip("{}").replace(",", " ").split(), opcode_parts[-1]
        byte_count = int(ptx_type[1:]) // 8
        # A register may be wider than the loaded type.
        register_bytes = 8 if names[0].startswith("%rd") else 2 if names[0].startswith("%rs") else 4
        dtype_kind = "i" if ptx_type[0] == "s" else "u"

        def extend_to_register_width(values):
            return values.view(f"{dtype_kind}{values.itemsize}").astype(
                f"{dtype_kind}{register_bytes}"
            )

        if opcode_parts[1] == "param":
            return self._make_register_writer(
                names[0],
                lambda threads: extend_to_register_width(threads.parameters[address_operand[1:-1]]),
            )
        address = self._make_address_reader(opcode_parts[1], address_operand)
        self._basic_blocks[-1].output_registers.update(names)

        def execute_instruction(threads):
            loaded = threads.memory.load_words(
                address(threads), byte_count * len(names), threads.access_stamps
            )
            if byte_count == 8:
                loaded = loaded[::2] | loaded[1::2].astype(np.uint64) << np.uint64(32)
            threads.registers.update(zip(names, map(extend_to_register_width, loaded), strict=True))

        return execute_instruction

    def _compile_st(self, opcode_parts, address_operand, operands):
        address = self._make_address_reader(opcode_parts[1], address_operand)
        is_64_bit = opcode_parts[-1].endswith("64")
        names = operands.strip("{}").replace(",", " ").split()
        sources = [
            self._make_operand_reader(name, np.uint64 if is_64_bit else np.uint32) for name in names
        ]

        def execute_instruction(threads):
            parts = [threads.broadcast_to_threads(source(threads)) for source in sources]
            if is_64_bit:
                parts = [half for part in parts for half in (part, part >> np.uint64(32))]
            threads.memory.store_words(
                address(threads), np.array(parts).astype("u4"), threads.access_stamps
            )

        return execute_instruction

    def _compile_red(self, opcode_parts, address_operand, value_operand):
        assert opcode_parts[2] == "add"
        address = self._make_address_reader(opcode_parts[1], address_operand)
        source = self._make_operand_reader(value_operand, PTX_TYPES[opcode_parts[-1]])
        return lambda threads: threads.memory.add_atomically(
            address(threads),
            threads.broadcast_to_threads(source(threads)),
            threads.access_stamps,
            threads.rng,
        )

    def _compile_atom(self, opcode_parts, result, address_operand, value_operand):
        return self._make_register_writer(
            result, self._compile_red(opcode_parts, address_operand, value_operand)
        )

    def _compile_bar(self, opcode_parts, operand):
        assert (opcode_parts[1], operand) in (("sync", "0"), ("warp", "-1"))

        def execute_instruction(threads):
            threads.access_stamps += 1 << 16 if opcode_parts[1] == "sync" else 1

        return execute_instruction

    def _compile_vote(self, opcode_parts, result, predicate, member_mask):
        assert opcode_parts[2] == "ballot" and member_mask == "-1"
        flags = self._make_operand_reader(predicate, np.bool_)

        def compute_ballot(threads):
            bits = np.packbits(threads.broadcast_to_threads(flags(threads)), bitorder="little")
            return bits.view(np.uint32).repeat(_WARP_SIZE)

        return self._make_register_writer(result, compute_ballot)

    def _compile_shfl(self, opcode_parts, result, value, lane, clamp, member_mask):
        assert opcode_parts[2] in ("idx", "bfly") and (clamp, member_mask) == ("31", "-1")
        values = self._make_operand_reader(value, np.uint32)
        lanes = self._make_operand_reader(lane, np.int32)

        def compute_shuffle(threads):
            thread_indices = np.arange(len(threads.access_stamps))
            lane_operands = lanes(threads) & 31
            source_indices = (
                thread_indices ^ lane_operands
                if opcode_parts[2] == "bfly"
                else thread_indices & ~31 | lane_operands
            )
            return threads.broadcast_to_threads(values(threads))[source_indices]

        return self._make_register_writer(result, compute_shuffle)

    def _select_next_basic_block(self, program_counters):
        """Return the index of the first runnable basic block and its threads, or (None, None)."""
        for index in np.flatnonzero(np.bincount(program_counters)[: len(self._basic_blocks)]):
            is_ready = program_counters == index
            sync_thread_count = self._basic_blocks[index].sync_thread_count
            if sync_thread_count > 1:
                is_ready = (
                    is_ready.reshape(-1, sync_thread_count).all(axis=1).repeat(sync_thread_count)
                )
            if is_ready.any():
                return index, np.flatnonzero(is_ready)
        if program_counters.min() < len(self._basic_blocks):
            raise SimulatorFault("Deadlock: divergent threads at a barrier, a vote or a shuffle.")
        return None, None

    def launch_kernel(self, memory, grid, parameters, rng):
        block_count = int(np.prod(grid))
        access_stamps, shared_addresses = memory.begin_launch(
            block_count, self.threads_per_block, self._shared_memory_bytes // 4
        )
        block, thread = np.divmod(
            np.arange(len(access_stamps), dtype=np.uint32), np.uint32(self.threads_per_block)
        )
        registers = {
            "%tid.x": thread,
            "%laneid": thread % _WARP_SIZE,
            "%ntid.x": np.full_like(thread, self.threads_per_block),
            "%ctaid.x": block % grid[0],
            "%ctaid.y": block // grid[0] % grid[1],
            "%ctaid.z": block // (grid[0] * grid[1]),
        }
        program_counters = np.zeros(len(access_stamps), int)
        while True:
            index, active = self._select_next_basic_block(program_counters)
            if index is None:
                return
            basic_block = self._basic_blocks[index]
            # LLVM leaves a register unset on a path where its value cannot matter.
            values = {
                name: registers[name][active]
                for name in basic_block.input_registers
                if name in registers
            }
            threads = _ActiveThreads(
                _RegisterFile(values),
                access_stamps[active],
                shared_addresses[active],
                memory,
                parameters,
                rng,
            )
            for instruction in basic_block.instructions:
                instruction(threads)
            access_stamps[active] = threads.access_stamps
            for name in basic_block.output_registers:
                value = threads.registers[name]
                if name not in registers:
                    registers[name] = np.zeros(len(access_stamps), value.dtype)
                registers[name][active] = value.view(registers[name].dtype)
            next_index = (
                index + 1
                if basic_block.branch_target is None
                else self._label_indices[basic_block.branch_target]
            )
            if basic_block.branch_predicate:
                taken = threads.registers[
                    basic_block.branch_predicate.lstrip("!")
                ] != basic_block.branch_predicate.startswith("!")
                next_index = np.where(taken, next_index, index + 1)
            program_counters[active] = next_index


class _RegisterFile(dict):
    def __missing__(self, name):
        assert not _SPECIAL_REGISTER_PATTERN.match(name), name
        return np.zeros(1, bool if "%p" in name else np.uint64 if "%rd" in name else np.uint32)


@dataclass
class _ActiveThreads:
    registers: dict
    access_stamps: np.ndarray
    shared_base_addresses: np.ndarray
    memory: object
    parameters: dict
    rng: np.random.Generator

    def broadcast_to_threads(self, values):
        return (
            values
            if len(values) == len(self.access_stamps)
            else values.repeat(len(self.access_stamps))
        )
