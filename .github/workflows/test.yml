name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  engine:
    name: Lint, types and tests
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: | # the last is the default; the first is Slicer's, for the scene tests
            3.12
            3.15
      - run: .ci/run

  slicer:
    name: Self-tests in Slicer (${{ matrix.platform }})
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux, runner: ubuntu-24.04 }
          - { platform: win, runner: windows-2022 }
          - { platform: macosx, runner: macos-15-intel }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      INSTALLER_URL: https://download.slicer.org/download?os=${{ matrix.platform }}&stability=release
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version

      - name: Install Slicer on Linux
        if: matrix.platform == 'linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes xvfb libglu1-mesa libpulse-mainloop-glib0 libnss3 libasound2t64 qt5dxcb-plugin
          mkdir "$RUNNER_TEMP/Slicer"
          curl --fail --location "$INSTALLER_URL" | tar -xz --strip-components 1 -C "$RUNNER_TEMP/Slicer"
          echo "SLICER_EXECUTABLE=$RUNNER_TEMP/Slicer/Slicer" >> "$GITHUB_ENV"
          echo "SLICER_PYTHON=$RUNNER_TEMP/Slicer/bin/PythonSlicer" >> "$GITHUB_ENV"

      - name: Install Slicer on Windows
        if: matrix.platform == 'win'
        shell: pwsh
        run: |
          curl.exe --fail --location --output "$env:RUNNER_TEMP\installer.exe" $env:INSTALLER_URL
          Start-Process "$env:RUNNER_TEMP\installer.exe" -ArgumentList '/S', '/D=C:\Slicer' -Wait
          Add-Content $env:GITHUB_ENV 'SLICER_EXECUTABLE=C:/Slicer/Slicer.exe'
          Add-Content $env:GITHUB_ENV 'SLICER_PYTHON=C:/Slicer/bin/PythonSlicer.exe'

      - name: Install software OpenGL, which the Windows runner lacks
        if: matrix.platform == 'win'
        uses: ssciwr/setup-mesa-dist-win@v3

      - name: Install Slicer on macOS
        if: matrix.platform == 'macosx'
        run: |
          curl --fail --location --output "$RUNNER_TEMP/Slicer.dmg" "$INSTALLER_URL"
          hdiutil attach "$RUNNER_TEMP/Slicer.dmg" -mountpoint "$RUNNER_TEMP/image" <<< Y > /dev/null
          cp -R "$RUNNER_TEMP/image/Slicer.app" "$RUNNER_TEMP"
          echo "SLICER_EXECUTABLE=$RUNNER_TEMP/Slicer.app/Contents/MacOS/Slicer" >> "$GITHUB_ENV"
          echo "SLICER_PYTHON=$RUNNER_TEMP/Slicer.app/Contents/bin/PythonSlicer" >> "$GITHUB_ENV"

      - name: Run the self-tests
        run: |
          "$SLICER_PYTHON" -m pip install "torch!=2.13.*" # its paths are too long for Slicer on Windows
          python -m pip install pytest
          python -m pytest Testing/application
