"""Reads tasks' logs. Front ends use `TaskLog`, and only this package knows where and how a log is stored."""
