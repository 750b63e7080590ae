name: Reports

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:
    inputs:
      publish:
        description: Publish to GitHub Pages, which anyone may be able to read
        type: boolean
        default: false

permissions:
  contents: read
  actions: read

concurrency: reports

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      STUDIES: donkeys cancerseek methylation
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - name: Install
        run: |
          sudo apt-get update
          sudo apt-get install -y libpango-1.0-0 libpangoft2-1.0-0 libharfbuzz-subset0
          pip install .
      # From an artifact, as a cache that goes unused for a week is evicted.
      - name: Restore the last run's reports
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          runs=$(gh run list --workflow "$GITHUB_WORKFLOW" --branch "$GITHUB_REF_NAME" --status completed \
            --json databaseId,event --jq '.[] | select(.event != "pull_request") | .databaseId')
          for run in $runs; do
            if gh run download "$run" --name reports --dir previous; then break; fi
          done
      - name: Build
        run: |
          read -ra studies <<< "$STUDIES"
          fitbrief build "${studies[@]}" -o out --baseline previous
      - name: Summarise
        if: ${{ !cancelled() }}
        run: |
          if compgen -G 'previous/*/results.json' > /dev/null; then
            fitbrief diff previous out --format markdown
          else
            echo "There are no earlier reports to compare with."
          fi >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: reports
          path: out
          overwrite: true

  publish:
    needs: build
    if: ${{ inputs.publish || vars.PUBLISH_REPORTS == 'true' }}
    runs-on: ubuntu-latest
    permissions:
      actions: read
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: reports
          path: out
      - uses: actions/upload-pages-artifact@v5
        with:
          path: out
      - id: pages
        uses: actions/deploy-pages@v5
