"""The playground page at the emulator URL: devices, the app, faults, the clock and the queues."""
