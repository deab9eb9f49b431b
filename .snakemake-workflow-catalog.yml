usage:
  mandatory-flags: null
  software-stack-deployment:
    conda: true
  report: true
