# A browser, for the tests of the report and of the target `web`.
if ! command -v chromium >/dev/null; then
    apt_get install chromium
fi
