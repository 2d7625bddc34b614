# Copy this to .github/workflows/. It expects a clone of onnx-bisect as the submodule tools/onnx-bisect.
name: nightly
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
permissions:
  contents: read
concurrency: nightly
jobs:
  reduce:
    runs-on: ubuntu-latest
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
          submodules: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install ./tools/onnx-bisect
      - uses: actions/cache/restore@v4
        with:
          path: night
          key: night-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: night-
      - run: onnx-bisect nightly models --oracle pnnx@latest -o night --timeout 600 --max-time 14400
      - if: always()
        uses: actions/cache/save@v4
        with:
          path: night
          key: night-${{ github.run_id }}-${{ github.run_attempt }}
      # The folder holds names and parts of your models. Whoever can read this repository can read it.
      - if: always()
        id: upload
        uses: actions/upload-artifact@v4
        with:
          name: night
          path: night
      - if: always()
        env:
          URL: ${{ steps.upload.outputs.artifact-url }}
        run: |
          cat night/summary.md >> "$GITHUB_STEP_SUMMARY"
          printf '\n[Download the repros](%s), and open index.html.\n' "$URL" >> "$GITHUB_STEP_SUMMARY"
